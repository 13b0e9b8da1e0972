import { posix } from 'node:path';

import type { Editor, ToolOutputImage } from '@openai/agents-core';
import {
  Manifest,
  SandboxError,
  type ExecCommandArgs,
  type ListDirectoryArgs,
  type MaterializeEntryArgs,
  type ReadFileArgs,
  type SandboxDirectoryEntry,
  type SandboxExecResult,
  type SandboxSession,
  type SandboxSessionState,
  type ViewImageArgs,
} from '@openai/agents-core/sandbox';
import {
  elapsedSeconds,
  formatExecResponse,
  imageOutputFromBytes,
  MAX_VIEW_IMAGE_BYTES,
  truncateOutput,
} from '@openai/agents-core/sandbox/internal';

import { unless } from '../error.js';
import type { Sandbox } from '../sandbox.js';
import { refuseRunAs, translated, translatedRead, unsupported } from './errors.js';
import { editorOf, locate, read } from './files.js';
import { check, ROOT, withEntries } from './manifest.js';

/** A session's state. The id of its `snapshot` is a REF. */
export interface State extends SandboxSessionState {
  sandbox: string;
  ephemeral?: boolean;
}

/** One mount of a sandbox. It has no `delete`, which the SDK would call at the end of every run. */
export class Session implements SandboxSession<State> {
  readonly #sandbox: Sandbox;
  #closed: Promise<void> | undefined;

  constructor(
    sandbox: Sandbox,
    public state: State,
  ) {
    this.#sandbox = sandbox;
  }

  async exec({ cmd, workdir, shell, login, tty, maxOutputTokens, runAs }: ExecCommandArgs): Promise<SandboxExecResult> {
    refuseRunAs(runAs);
    if (tty) throw unsupported('tty', 'run the command without one');
    const start = Date.now();
    // A login would replace the manifest's PATH, so as in the SDK's own clients only a shell that is named gets one.
    const command = shell ? [shell, login === false ? '-c' : '-lc', cmd] : cmd;
    const result = await translated(this.#sandbox.exec(command, { cwd: workdir, env: this.state.environment }));
    const { text, originalTokenCount } = truncateOutput(result.output, maxOutputTokens);
    const { stdout, stderr, exitCode, timedOut } = result;
    const output = timedOut ? `${text}\n[stopped at the time limit]` : text;
    return { output, stdout, stderr, exitCode, originalTokenCount, wallTimeSeconds: elapsedSeconds(start) };
  }

  /** The model's tool. Of an error that is thrown, the SDK would tell it only to try again. */
  async execCommand(args: ExecCommandArgs): Promise<string> {
    try {
      return formatExecResponse(await this.exec(args));
    } catch (error) {
      if (error instanceof SandboxError) return `The command failed: ${error.message}`;
      throw error;
    }
  }

  createEditor(runAs?: string): Editor {
    refuseRunAs(runAs);
    return editorOf(this.#sandbox);
  }

  async readFile({ path, maxBytes, runAs }: ReadFileArgs): Promise<Uint8Array> {
    refuseRunAs(runAs);
    return read(this.#sandbox, path, maxBytes);
  }

  async viewImage({ path, runAs }: ViewImageArgs): Promise<ToolOutputImage> {
    return imageOutputFromBytes(path, await this.readFile({ path, runAs, maxBytes: MAX_VIEW_IMAGE_BYTES + 1 }));
  }

  async listDir({ path, runAs }: ListDirectoryArgs): Promise<SandboxDirectoryEntry[]> {
    refuseRunAs(runAs);
    const entries: SandboxDirectoryEntry[] = [];
    let cursor: string | undefined;
    do {
      const page = await translatedRead(this.#sandbox.loam.call('ls', { ...locate(this.#sandbox, path), cursor }));
      if (page.type !== 'dir') throw unsupported(`a listing of ${JSON.stringify(path)}`, 'name a directory');
      for (const { name, type } of page.files ?? []) {
        entries.push({ name, path: posix.join(path, name), type: type === 'file' || type === 'dir' ? type : 'other' });
      }
      cursor = page.next;
    } while (cursor);
    return entries;
  }

  async pathExists(path: string, runAs?: string): Promise<boolean> {
    return (await this.#typeOf(path, runAs)) !== undefined;
  }

  async directoryExists(path: string, runAs?: string): Promise<boolean> {
    return (await this.#typeOf(path, runAs)) === 'dir';
  }

  async #typeOf(path: string, runAs?: string): Promise<string | undefined> {
    refuseRunAs(runAs);
    const listing = this.#sandbox.loam.call('ls', { ...locate(this.#sandbox, path), limit: 1 });
    return (await translated(unless('not_found', listing)))?.type;
  }

  /** Memory and skills write through this. */
  async materializeEntry({ path, entry, runAs }: MaterializeEntryArgs): Promise<void> {
    refuseRunAs(runAs);
    const file = locate(this.#sandbox, path);
    const manifest = new Manifest({ entries: { [posix.basename(file.path)]: entry } });
    check(manifest);
    // An import takes a snapshot to undo it by, which is too much for each line of a memory.
    if (entry.permissions === undefined) {
      if (entry.type === 'dir' && !entry.children && (await this.directoryExists(path))) return;
      if (entry.type === 'file') {
        await translated(this.#sandbox.loam.call('write-file', { ...file, content: entry.content }));
        return;
      }
    }
    await translated(withEntries(manifest, (directory) => this.#sandbox.copyIn(directory, posix.dirname(file.path))));
  }

  /** Adds what an agent's manifest has and that of a session that the caller made has not. */
  async applyManifest(manifest: Manifest, runAs?: string): Promise<void> {
    refuseRunAs(runAs);
    check(manifest);
    await translated(withEntries(manifest, (directory) => this.#sandbox.copyIn(directory, ROOT)));
  }

  resolveExposedPort(): Promise<never> {
    return Promise.reject(unsupported('exposed ports', 'it provides only the disk'));
  }

  /** Releases the sandbox, which stays. The state then names its last snapshot, so resuming it loses nothing. */
  close(): Promise<void> {
    return (this.#closed ??= translated(this.#close()));
  }

  async #close(): Promise<void> {
    const { loam, name } = this.#sandbox;
    await this.#sandbox.close();
    if (this.state.ephemeral) return;
    let id = this.#sandbox.ended?.snapshot;
    // It stays mounted for another holder.
    if (!id) ({ id } = await loam.call('snapshot', { ref: name, if_changed: true }));
    this.state.snapshot = { type: 'loam', id: `${name}@${id}` };
  }
}
