/** Asks the kernel each question once, so that every replay of a walk sees the same state. */
export function remember<Key, Value>(
  cache: Pick<Map<Key, Value>, 'has' | 'get'> & { set(key: Key, value: Value): unknown },
  key: Key,
  compute: () => Value,
): Value {
  if (!cache.has(key)) cache.set(key, compute());
  return cache.get(key) as Value;
}
