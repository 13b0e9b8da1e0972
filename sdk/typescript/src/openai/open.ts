import { posix } from 'node:path';

import type { Manifest } from '@openai/agents-core/sandbox';

import type { Loam } from '../client.js';
import { LoamError, unless } from '../error.js';
import type { Schemas } from '../operations.js';
import { Sandbox, type SandboxOptions } from '../sandbox.js';
import { ROOT, withEntries } from './manifest.js';

type Options = SandboxOptions & { loam: Loam };

/** Resumes a sandbox, or makes it with the manifest's entries. One that cannot be filled is not left behind. */
export async function openOrFill(options: Options, manifest: Manifest): Promise<Sandbox> {
  if (Object.keys(manifest.entries).length === 0) return Sandbox.open(options);
  const existing = !options.ephemeral && (await unless('not_found', Sandbox.open({ ...options, existing: true })));
  if (existing) return existing;
  // The slow part comes before the sandbox exists, so that an interruption leaves no empty one to resume.
  return withEntries(manifest, async (directory) => {
    const sandbox = await Sandbox.open(options);
    if (['live', 'resumed'].includes(sandbox.mount.source)) return sandbox;
    try {
      await sandbox.copyIn(directory, ROOT);
      return sandbox;
    } catch (error) {
      await sandbox.close();
      await unless('not_found', options.loam.call('remove', { ref: sandbox.name }));
      throw error;
    }
  });
}

/** Forks a snapshot to the options' sandbox. Only with `user` may that be another user's, which is then copied. */
export async function openFork(options: Options, ref: string, user?: string): Promise<Sandbox> {
  const { loam, sandbox, memories } = options;
  await loam.call('fork', { ref, name: sandbox, user, memories });
  try {
    // The fork has its own copy of each writable drive, which attaching the original again would replace.
    const fork = await Sandbox.open({ ...options, existing: true, drives: undefined });
    const drives = options.drives?.filter(({ path }) => !fork.mount.routes?.some((route) => isDriveAt(route, path)));
    if (!drives?.length) return fork;
    await fork.close();
    return await Sandbox.open({ ...options, existing: true, drives });
  } catch (error) {
    await loam.call('remove', { ref: sandbox });
    throw error;
  }
}

function isDriveAt(route: Schemas['Route'], path: string): boolean {
  return route.backend === 'drive' && route.path === posix.resolve('/', path);
}

/** Opens the options' sandbox if its files are still those of its snapshot `ref`. */
export async function openUnchanged(options: Options, ref: string, { alone }: { alone: boolean }) {
  const sandbox = await Sandbox.open({ ...options, existing: true });
  let usable = false;
  try {
    if (alone && sandbox.mount.source === 'live') return undefined;
    const { changes } = await options.loam.call('diff', { from: ref, to: sandbox.name });
    usable = !changes?.length;
    return usable ? sandbox : undefined;
  } finally {
    if (!usable) await sandbox.close();
  }
}

export function movedOn(sandbox: string, ref: string): LoamError {
  const remedy = 'restore that, or resume with another sandbox or none, which forks it';
  return new LoamError('conflict', `${sandbox} has changed since the session's snapshot ${ref}; ${remedy}`);
}
