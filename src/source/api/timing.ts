export interface Timing {
  /** A ping follows this long a silence on an HTTP/2 connection. 0 turns pings off. */
  readonly pingAfterMs: number;
  readonly pingTimeoutMs: number;
  /**
   * A watch can go silent on a connection that still answers pings. So the server is asked to end each watch within
   * this time, and one that outlasts its term in silence is given up. That bounds the delay of any change.
   */
  readonly longestWatchSeconds: number;
  readonly watchGraceMs: number;
  /** For the TCP connection, a proxy's tunnel and the TLS handshake together. */
  readonly connectMs: number;
  readonly firstRetryMs: number;
  /** Jitter adds up to as much again. */
  readonly longestRetryMs: number;
}

/** client-go's two variables for pings also scale the patience with watches. */
export function timingFromEnvironment(): Timing {
  const idleSeconds = seconds(process.env.HTTP2_READ_IDLE_TIMEOUT_SECONDS, 30);
  const pingSeconds = seconds(process.env.HTTP2_PING_TIMEOUT_SECONDS, 15) || 15;
  return {
    pingAfterMs: idleSeconds * 1000,
    pingTimeoutMs: pingSeconds * 1000,
    longestWatchSeconds: idleSeconds || 30,
    watchGraceMs: Math.max(1000, (pingSeconds * 1000) / 3),
    connectMs: 10_000,
    firstRetryMs: 400,
    longestRetryMs: 10_000,
  };
}

function seconds(text: string | undefined, absent: number): number {
  return text && /^\d{1,5}$/.test(text) ? Number(text) : absent;
}
