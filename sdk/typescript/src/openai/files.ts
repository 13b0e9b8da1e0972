import { posix } from 'node:path';
import { buffer } from 'node:stream/consumers';

import { applyDiff, type Editor } from '@openai/agents-core';
import {
  SandboxApplyPatchDecodeError,
  SandboxApplyPatchPathError,
  SandboxWorkspaceArchiveReadError,
} from '@openai/agents-core/sandbox';

import type { Sandbox } from '../sandbox.js';
import { translated, translatedRead } from './errors.js';
import { ROOT } from './manifest.js';

/** The most that the daemon writes at once. */
const MAX_FILE_BYTES = 64 << 20;

/** Names a file to the daemon, which keeps the path within the sandbox's routes. */
export function locate(sandbox: Sandbox, path: string): { ref: string; path: string } {
  return { ref: sandbox.name, path: posix.resolve(ROOT, path) };
}

/** Reads a file, or no more than its first `maxBytes`. */
export async function read(sandbox: Sandbox, path: string, maxBytes = Infinity): Promise<Buffer> {
  const length = Math.min(maxBytes, MAX_FILE_BYTES) + 1;
  const content = await translatedRead(buffer(sandbox.loam.download('cat', { ...locate(sandbox, path), length })));
  if (Math.min(content.length, maxBytes) > MAX_FILE_BYTES) {
    throw new SandboxWorkspaceArchiveReadError(
      `${JSON.stringify(path)} has over ${MAX_FILE_BYTES} bytes; use a command`,
    );
  }
  return content.subarray(0, maxBytes);
}

async function readText(sandbox: Sandbox, path: string): Promise<string> {
  const content = await read(sandbox, path);
  try {
    return new TextDecoder('utf-8', { fatal: true, ignoreBOM: true }).decode(content);
  } catch {
    throw new SandboxApplyPatchDecodeError(`${JSON.stringify(path)} is not UTF-8; change it with a command`);
  }
}

/** A command keeps the mode, and can cross routes. */
async function move(sandbox: Sandbox, from: string, to: string): Promise<void> {
  const script = `
    if [ -e "$2" ] || [ -L "$2" ]; then echo it exists; exit 1; fi
    mkdir -p "\${2%/*}/" && mv "$1" "$2"`;
  const { exitCode, output } = await translated(sandbox.exec(['/bin/sh', '-c', script, 'sh', from, to]));
  if (exitCode !== 0) throw new SandboxApplyPatchPathError(`cannot move to ${JSON.stringify(to)}: ${output.trim()}`);
}

/** Applies the model's patches. The SDK tells the model of whatever is thrown. */
export function editorOf(sandbox: Sandbox): Editor {
  const { loam } = sandbox;
  return {
    async createFile({ path, diff }) {
      const content = applyDiff('', diff, 'create');
      await translated(loam.call('write-file', { ...locate(sandbox, path), content, create_only: true }));
    },
    async updateFile({ path, diff, moveTo }) {
      const before = await readText(sandbox, path);
      const after = applyDiff(before, diff);
      const [from, to] = [locate(sandbox, path), locate(sandbox, moveTo ?? path)];
      if (from.path !== to.path) await move(sandbox, from.path, to.path);
      if (after === before) return;
      // An edit fails if the file has changed since it was read, where a write would undo that change.
      await translated(
        before
          ? loam.call('edit-file', { ...to, old: before, new: after })
          : loam.call('write-file', { ...to, content: after }),
      );
    },
    async deleteFile({ path }) {
      await translated(loam.call('delete-file', locate(sandbox, path)));
    },
  };
}
