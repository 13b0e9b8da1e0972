import type { Schemas } from '../operations.js';
import type { SandboxOptions } from '../sandbox.js';

export const WORKSPACE = '/workspace';
export const HISTORY = '/conversation_history';

/** Where the framework puts what does not fit in a model's context. If a write there is refused, that is lost. */
const OFFLOADED = ['/large_tool_results', HISTORY, '/blobs'];
const FALLBACK = `${WORKSPACE}/.deepagents`;

export function isWithin(path: string, directory: string): boolean {
  return `${path}/`.startsWith(`${directory}/`);
}

export function absolute(path: string): string {
  return path.startsWith('/') ? path : `${WORKSPACE}/${path}`;
}

/** Gives a fresh sandbox a volume at each of those paths, so that commands can read them and /workspace stays clean. */
export function withOffloadRoutes(options: SandboxOptions): SandboxOptions {
  // A snapshot and a trial take no manifest. One of the wrong shape is the daemon's to refuse.
  if (options.sandbox.includes('@') || options.trial) return options;
  const manifest = options.manifest ?? {};
  if (typeof manifest !== 'object' || Array.isArray(manifest)) return options;
  const { route = [] } = manifest as { route?: ({ path?: unknown } | null)[] };
  if (!Array.isArray(route)) return options;
  const added = OFFLOADED.filter((path) => !route.some((given) => given?.path === path)).map((path) => ({ path }));
  return { ...options, manifest: { ...manifest, route: [...route, ...added] } };
}

/** Returns where a path lies. A sandbox that was made without those volumes keeps their files in /workspace. */
export function locate(path: string, { routes }: Schemas['Mount']): string {
  const offloaded = OFFLOADED.some((directory) => isWithin(path, directory));
  return offloaded && !routes?.some((route) => isWithin(path, route.path)) ? FALLBACK + path : absolute(path);
}
