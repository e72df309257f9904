import type { ModeName } from '../model/options.js';
import type { Inspection } from './inspection.js';
import type { Program } from './proxy-process.js';

/** What every report starts with. */
export interface Heading {
  readonly node: string;
  readonly mode: ModeName;
  /** Absent when none was found running, or when the report is about another host. */
  readonly proxy?: { readonly program: Program; readonly pid?: number };
  /** The API server or the manifests. */
  readonly source: string;
  readonly notes: readonly string[];
}

export function headingOf(
  { nodeName, settings, proxy, cluster, notes }: Inspection,
  moreNotes: readonly string[] = [],
): Heading {
  return {
    node: nodeName,
    mode: settings.plan.mode,
    proxy: proxy && { program: proxy.program, pid: proxy.pid },
    source: cluster.origin,
    notes: [...notes, ...moreNotes],
  };
}
