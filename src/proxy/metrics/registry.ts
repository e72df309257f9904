import { createRequire } from 'node:module';
import type * as Prometheus from 'prom-client';

// The package's entry point also loads a push client, cluster support and OpenTelemetry, at a cost of 8 MB.
const require = createRequire(import.meta.url);
const Registry: typeof Prometheus.Registry = require('prom-client/lib/registry.js');
const Counter: typeof Prometheus.Counter = require('prom-client/lib/counter.js');
const Gauge: typeof Prometheus.Gauge = require('prom-client/lib/gauge.js');
const Histogram: typeof Prometheus.Histogram = require('prom-client/lib/histogram.js');

export const EXPOSITION_TYPE = 'text/plain; version=0.0.4; charset=utf-8';

export type MetricLabels = Record<string, string | number>;
type Sample = readonly [labels: MetricLabels, value: number];

/** A set of metrics that are served together. */
export class Metrics {
  readonly #registry = new Registry();

  counter(name: string, help: string, labelNames: string[] = []): Prometheus.Counter {
    return new Counter({ name, help, labelNames, registers: [this.#registry] });
  }

  gauge(name: string, help: string, labelNames: string[] = []): Prometheus.Gauge {
    return new Gauge({ name, help, labelNames, registers: [this.#registry] });
  }

  histogram(name: string, help: string, labelNames: string[], buckets: number[]): Prometheus.Histogram {
    return new Histogram({ name, help, labelNames, buckets, registers: [this.#registry] });
  }

  /** A metric whose values are read only when it is scraped. */
  sampled(
    type: 'counter' | 'gauge',
    name: string,
    help: string,
    labelNames: string[],
    read: () => readonly Sample[] | Promise<readonly Sample[]>,
  ): void {
    const collect = async (): Promise<void> => {
      const samples = await read();
      metric.reset();
      for (const [labels, value] of samples) {
        if (metric instanceof Gauge) metric.set(labels, value);
        else metric.inc(labels, value);
      }
    };
    const options = { name, help, labelNames, collect, registers: [this.#registry] };
    const metric = type === 'counter' ? new Counter(options) : new Gauge(options);
  }

  /** The same, for one value without labels. */
  value(type: 'counter' | 'gauge', name: string, help: string, read: () => number | Promise<number>): void {
    this.sampled(type, name, help, [], async () => [[{}, await read()]]);
  }

  /** Prometheus 2 compares a bucket's bound as text, and Go writes a million and more with an exponent. */
  async render(): Promise<string> {
    const asGo = (bound: string): string =>
      Number(bound)
        .toExponential()
        .replace(/\+(\d)$/, '+0$1');
    return (await this.#registry.metrics()).replace(/(?<=[{,]le=")\d{7,}(?=")/g, asGo);
  }
}

export function doubling(first: number, count: number): number[] {
  return Array.from({ length: count }, (_, index) => first * 2 ** index);
}
