import { execFile } from 'node:child_process';
import { chmod, cp, lstat, mkdir, mkdtemp, realpath, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { dirname, join, relative } from 'node:path';
import { promisify } from 'node:util';

import {
  permissionsForSandboxEntry,
  SandboxArtifactError,
  type Entry,
  type GitRepo,
  type Manifest,
} from '@openai/agents-core/sandbox';

import { unsupported } from './errors.js';

export const ROOT = '/workspace';
const COPIED: readonly string[] = ['dir', 'file', 'local_file', 'local_dir', 'git_repo'];
const GIT_TIMEOUT_MS = 600_000;

const run = promisify(execFile);

/** Refuses, by name, each thing that a manifest asks for and would not get. */
export function check(manifest: Manifest): void {
  const asOwner = 'give the client an owner, which has every file and runs every command';
  const asRoute = "add a route to the client's own manifest, or a drive";
  if (manifest.root !== ROOT) throw unsupported('manifest.root', `leave it at ${ROOT}`);
  if (manifest.users.length > 0) throw unsupported('manifest.users or runAs', asOwner);
  if (manifest.groups.length > 0) throw unsupported('manifest.groups', asOwner);
  if (manifest.extraPathGrants.length > 0) throw unsupported('manifest.extraPathGrants', asRoute);
  for (const { logicalPath, entry } of manifest.iterEntries()) {
    const where = `of the entry ${JSON.stringify(logicalPath)}`;
    if (!COPIED.includes(entry.type)) throw unsupported(`the type ${entry.type} ${where}`, asRoute);
    if (entry.group) throw unsupported(`the group ${where}`, asOwner);
    if (entry.ephemeral) throw unsupported(`ephemeral ${where}`, 'give the client secrets, or use /scratch');
  }
}

/** Builds a manifest's entries in a temporary directory of the host, which lasts for as long as `use` takes. */
export async function withEntries<T>(manifest: Manifest, use: (directory: string) => Promise<T>): Promise<T> {
  const scratch = await mkdtemp(join(tmpdir(), 'loam-entries-'));
  try {
    const root = join(scratch, 'root');
    await mkdir(root);
    const entries = [...manifest.iterEntries()].sort((a, b) => a.logicalPath.length - b.logicalPath.length);
    for (const { logicalPath, entry } of entries) {
      try {
        await refuseLinks(root, join(root, logicalPath));
        await place(entry, join(root, logicalPath), scratch);
      } catch (cause) {
        const message = `cannot make the entry ${JSON.stringify(logicalPath)}: ${(cause as Error).message}`;
        throw new SandboxArtifactError(message, { provider: 'loam', path: logicalPath });
      }
    }
    // Children first, since a directory's mode may shut us out.
    for (const { logicalPath, entry } of entries.reverse()) {
      await chmod(join(root, logicalPath), permissionsForSandboxEntry(entry.permissions).toMode() & 0o1777);
    }
    return await use(root);
  } finally {
    await run('chmod', ['-R', 'u+rwX', scratch]);
    await rm(scratch, { recursive: true });
  }
}

/** An earlier entry may have brought a symbolic link, which on the host leads anywhere. */
async function refuseLinks(root: string, path: string): Promise<void> {
  for (; path.length > root.length; path = dirname(path)) {
    const stats = await lstat(path).catch(() => undefined);
    if (stats?.isSymbolicLink()) throw new Error(`${JSON.stringify(relative(root, path))} is a symbolic link`);
  }
}

async function place(entry: Entry, path: string, scratch: string): Promise<void> {
  await mkdir(dirname(path), { recursive: true });
  if (entry.type === 'dir') {
    await mkdir(path, { recursive: true });
  } else if (entry.type === 'file') {
    await writeFile(path, entry.content);
  } else if (entry.type === 'git_repo') {
    const clone = await mkdtemp(join(scratch, 'clone-'));
    await checkOut(entry, clone);
    await copy(await within(clone, join(clone, entry.subpath ?? ''), 'the repository'), path);
  } else if (entry.type === 'local_file' || entry.type === 'local_dir') {
    // The SDK's own rule for local sources.
    const source = await within('.', entry.src, 'the working directory');
    if ((await lstat(source)).isDirectory() !== (entry.type === 'local_dir')) {
      throw new Error(`${JSON.stringify(entry.src)} is no ${entry.type}`);
    }
    await copy(source, path);
  }
}

function copy(source: string, path: string): Promise<void> {
  return cp(source, path, { recursive: true, verbatimSymlinks: true, preserveTimestamps: true });
}

async function within(directory: string, path: string, what: string): Promise<string> {
  const real = await realpath(path);
  if (relative(await realpath(directory), real).split('/')[0] === '..')
    throw new Error(`its source is outside ${what}`);
  return real;
}

async function checkOut({ repo, host = 'github.com', ref }: GitRepo, clone: string): Promise<void> {
  if (ref?.startsWith('-')) throw new Error('its ref starts with a dash');
  const url = repo.includes('://') || repo.startsWith('git@') ? repo : `https://${host}/${repo}.git`;
  // An HTTP user is often a token, which neither the clone nor an error may keep.
  const publicUrl = url.replace(/^(https?:\/\/)[^/]*@/, '$1');
  const git = async (...args: string[]) => {
    const options = { cwd: clone, env: { ...process.env, GIT_TERMINAL_PROMPT: '0' }, timeout: GIT_TIMEOUT_MS };
    await run('git', ['-c', 'core.logAllRefUpdates=false', ...args], options).catch((error: unknown) => {
      const { stderr = '', code, signal } = error as { stderr?: string; code?: string; signal?: string };
      const reason = stderr.trim().replace(/\n[^]*/, '') || String(signal ?? code);
      throw new Error(`git failed: ${reason.replaceAll(url, publicUrl)}`);
    });
  };
  await git('clone', '--quiet', '--template=', '--origin=origin', '--', url, '.');
  await git('config', '--', 'remote.origin.url', publicUrl);
  if (ref) await git('checkout', '--quiet', ref, '--');
}
