import { silentLogger } from '../../base/log.js';
import { readLimited, withFile } from '../decode/file.js';
import type { Kind, ObjectOf } from '../kinds.js';
import { LIMITS } from '../limits.js';
import type { ClusterSnapshot, SnapshotOptions } from '../snapshot.js';
import { Catalog, unreadable, warnOfManifest } from './catalog.js';
import { listFiles } from './files.js';

export async function readManifests(paths: readonly string[], options: SnapshotOptions): Promise<ClusterSnapshot> {
  const { namespace, log = silentLogger } = options;
  const catalog = new Catalog(log);
  const listing = listFiles(paths);
  for (const path of listing.files.keys()) {
    try {
      const bytes = withFile(path, (descriptor) => readLimited(descriptor, LIMITS.manifestFileBytes));
      await catalog.update(path, bytes);
    } catch (error) {
      catalog.markBroken(path, error);
    }
  }
  const merged = await catalog.merge();
  const faults = [...listing.faults, ...merged.faults];
  if (faults.length > 0) throw unreadable(faults);
  for (const problem of merged.warnings) warnOfManifest(log, problem);

  const wanted = [...merged.manifests.values()].filter(
    ({ object }) => namespace === undefined || !('namespace' in object) || object.namespace === namespace,
  );
  const objectsOf = <K extends Kind>(kind: K) =>
    wanted.filter((manifest) => manifest.kind === kind).map(({ object }) => object as ObjectOf[K]);
  return {
    origin: paths.join(', '),
    services: objectsOf('Service'),
    slices: objectsOf('EndpointSlice'),
    nodes: objectsOf('Node'),
    serviceCIDRs: objectsOf('ServiceCIDR'),
    unread: [],
  };
}
