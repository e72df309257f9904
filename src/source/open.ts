// The way into this layer. Each source is loaded only when it is used.
import type { Logger } from '../base/log.js';
import type { ClientObserver } from './observer.js';
import type { ClusterSnapshot, SnapshotOptions } from './snapshot.js';
import type { Source } from './source.js';

export { ApiError } from './api/api-error.js';
export type { ClientObserver, PluginCallStatus, RequestLabels } from './observer.js';
export type { ClusterSnapshot, SnapshotOptions } from './snapshot.js';

export interface ApiSettings {
  readonly kind: 'api';
  readonly kubeconfig?: string;
  readonly master?: string;
  readonly contentType: string;
  readonly acceptContentTypes?: string;
  readonly qps: number;
  readonly burst: number;
}

export type ApiLocation = Pick<ApiSettings, 'kind' | 'kubeconfig' | 'master'> & {
  /** The kubeconfig is another process's, and the paths in it start at this root. */
  readonly containerRoot?: string;
};

export interface ManifestSettings {
  readonly kind: 'manifests';
  readonly paths: readonly string[];
}

export interface SourceOptions {
  /** Only this Node is reported. */
  readonly nodeName: string;
  readonly log: Logger;
  readonly observer?: ClientObserver;
}

export async function openSource(settings: ApiSettings | ManifestSettings, options: SourceOptions): Promise<Source> {
  if (settings.kind === 'manifests') {
    const { ManifestSource } = await import('./manifests/manifest-source.js');
    return new ManifestSource(settings.paths, options);
  }
  const { ApiSource } = await import('./api/api-source.js');
  return new ApiSource(settings, options);
}

/**
 * Reads the cluster once and hides nothing: every Node, and headless Services and those of other proxies too.
 * It needs no root, and finds credentials as kubectl does. A failure rejects at once.
 */
export async function readCluster(
  settings: ManifestSettings | ApiLocation,
  options: SnapshotOptions = {},
): Promise<ClusterSnapshot> {
  if (settings.kind === 'manifests') {
    const { readManifests } = await import('./manifests/snapshot.js');
    return readManifests(settings.paths, options);
  }
  const { readApiServer } = await import('./api/snapshot.js');
  return readApiServer(settings, options);
}
