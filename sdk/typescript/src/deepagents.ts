import { buffer } from 'node:stream/consumers';

import {
  normalizeReadPagination,
  type DeleteResult,
  type EditResult,
  type ExecuteResponse,
  type FileDownloadResponse,
  type FileInfo,
  type FileOperationError,
  type FileUploadResponse,
  type GlobResult,
  type GrepResult,
  type LsResult,
  type ReadRawResult,
  type ReadResult,
  type SandboxBackendProtocolV2,
  type WriteResult,
} from 'deepagents';

import type { Loam } from './client.js';
import { mimeType, page, TEXT, toBytes } from './deepagents/content.js';
import { HISTORY, isWithin, locate, withOffloadRoutes, WORKSPACE } from './deepagents/paths.js';
import { LoamError } from './error.js';
import type { Schemas } from './operations.js';
import { Sandbox, type SandboxOptions } from './sandbox.js';

/** The most that the daemon writes to one file, and lists or finds in one reply. */
const MAX_FILE_BYTES = 64 << 20;
const MAX_RESULTS = 10_000;
/** What timeout(1) exits with. */
const TIMED_OUT = 124;
const SEARCH_TIMED_OUT = 'the search ran out of time; give a narrower path';

/** A backend for Deep Agents. Its file tools use the daemon's file API, and `execute` the mount of the same files. */
export class LoamBackend implements SandboxBackendProtocolV2 {
  /** The sandbox's ref. */
  readonly id: string;
  readonly #sandbox: Sandbox;
  readonly #loam: Loam;

  /** Creates or resumes a sandbox, and holds it mounted until `close`. */
  static async open(options: SandboxOptions): Promise<LoamBackend> {
    return new LoamBackend(await Sandbox.open(withOffloadRoutes(options)));
  }

  private constructor(sandbox: Sandbox) {
    this.id = sandbox.name;
    this.#sandbox = sandbox;
    this.#loam = sandbox.loam;
  }

  /** Stops the commands that still run, and releases the sandbox. The last holder snapshots and unmounts it. */
  close(): Promise<void> {
    return this.#sandbox.close();
  }

  async execute(command: string): Promise<ExecuteResponse> {
    const result = await reporting(() => this.#sandbox.exec(command));
    if ('error' in result) return { output: `Error: ${result.error}`, exitCode: 1, truncated: false };
    const { output, exitCode, truncated, timedOut } = result;
    if (!timedOut) return { output, exitCode, truncated };
    return { output: `${output}\nError: the command timed out, and was stopped`, exitCode: TIMED_OUT, truncated };
  }

  ls(path: string): Promise<LsResult> {
    return reporting(async () => {
      const at = this.#at(path);
      const { type, files, truncated } = await this.#loam.call('ls', at);
      if (type !== 'dir') return { error: `${path} is not a directory` };
      // The framework has no way to say that a listing is incomplete.
      if (truncated) return { error: `${path} has over ${MAX_RESULTS} entries; use glob` };
      const directory = at.path.endsWith('/') ? at.path : `${at.path}/`;
      const listed: FileInfo[] = [];
      for (const file of files ?? []) {
        const entry = directory + file.name;
        listed.push(describe(entry, file, file.type === 'symlink' ? await this.#isDirectory(entry) : undefined));
      }
      return { files: listed };
    });
  }

  read(path: string, offset = 0, limit = 500): Promise<ReadResult> {
    return reporting(async () => {
      const content = await this.#download(path);
      if (mimeType(path) !== TEXT) return { content, mimeType: mimeType(path) };
      const lines = normalizeReadPagination(offset, limit);
      return page(content, lines.offset, lines.limit);
    });
  }

  readRaw(path: string): Promise<ReadRawResult> {
    return reporting(async () => {
      const bytes = await this.#download(path);
      const time = (await this.#loam.call('ls', this.#at(path))).files?.[0]?.mtime ?? '';
      const content = mimeType(path) === TEXT ? bytes.toString() : bytes;
      return { data: { content, mimeType: mimeType(path), created_at: time, modified_at: time } };
    });
  }

  write(path: string, content: string): Promise<WriteResult> {
    return reporting(async () => {
      // The framework takes any failure to download its history for an absent one, and would write over it.
      const create_only = isWithin(path, HISTORY);
      await this.#loam.call('write-file', { ...this.#at(path), content: toBytes(path, content), create_only });
      return { path };
    });
  }

  edit(path: string, oldString: string, newString: string, replaceAll = false): Promise<EditResult> {
    return reporting(async () => {
      const request = { ...this.#at(path), old: oldString, new: newString, all: replaceAll };
      return { path, occurrences: (await this.#loam.call('edit-file', request)).replaced };
    });
  }

  delete(path: string): Promise<DeleteResult> {
    return reporting(async () => {
      await this.#loam.call('delete-file', { ...this.#at(path), recursive: true });
      return { path };
    });
  }

  /** With no path, a pattern such as `src/*.ts` starts where commands do, since only routes lie in the root. */
  glob(pattern: string, path = /^(\/|\*\*)/.test(pattern) ? '/' : WORKSPACE): Promise<GlobResult> {
    return reporting(async () => {
      // To the framework a leading slash stands for the path, but models also repeat the path there.
      const glob = pattern.startsWith(path) ? pattern : pattern.replace(/^\//, '');
      const found = await this.#loam.call('glob', { ...this.#at(path), pattern: glob, limit: MAX_RESULTS });
      // The tool does not tell the model of `truncated`. It does say so of a list as long as the limit.
      if (found.timed_out) return { error: SEARCH_TIMED_OUT };
      return { files: (found.files ?? []).map((file) => describe(file.path, file)), truncated: found.truncated };
    });
  }

  grep(pattern: string, path?: string | null, glob?: string | null, maxCount?: number | null): Promise<GrepResult> {
    return reporting(async () => {
      const limit = Math.min(maxCount ?? MAX_RESULTS, MAX_RESULTS);
      const request = { ...this.#at(path ?? '/'), pattern, literal: true, glob: glob ?? undefined, limit };
      const { matches, truncated, timed_out } = await this.#loam.call('grep', request);
      if (timed_out && !matches?.length) return { error: SEARCH_TIMED_OUT };
      return { matches: (matches ?? []).map(({ path, line, text }) => ({ path, line, text })), truncated };
    });
  }

  async uploadFiles(files: [string, Uint8Array][]): Promise<FileUploadResponse[]> {
    const responses: FileUploadResponse[] = [];
    for (const [path, content] of files) {
      try {
        await this.#loam.call('write-file', { ...this.#at(path), content });
        responses.push({ path, error: null });
      } catch (error) {
        responses.push({ path, error: await this.#transferError(path, error) });
      }
    }
    return responses;
  }

  async downloadFiles(paths: string[]): Promise<FileDownloadResponse[]> {
    const responses: FileDownloadResponse[] = [];
    for (const path of paths) {
      try {
        responses.push({ path, content: await this.#download(path), error: null });
      } catch (error) {
        responses.push({ path, content: null, error: await this.#transferError(path, error) });
      }
    }
    return responses;
  }

  #at(path: string): { ref: string; path: string } {
    return { ref: this.id, path: locate(path, this.#sandbox.mount) };
  }

  async #download(path: string): Promise<Buffer> {
    const content = await buffer(this.#loam.download('cat', { ...this.#at(path), length: MAX_FILE_BYTES + 1 }));
    if (content.length <= MAX_FILE_BYTES) return content;
    throw new LoamError('refused', `${path} has over ${MAX_FILE_BYTES >> 20} MiB; read a part of it with execute`);
  }

  async #isDirectory(path: string): Promise<boolean> {
    const listing = await reporting(() => this.#loam.call('ls', { ...this.#at(path), limit: 1 }));
    return 'type' in listing && listing.type === 'dir';
  }

  /** Throws a failure that none of the framework's four codes describes, such as a daemon that is gone. */
  async #transferError(path: string, error: unknown): Promise<FileOperationError> {
    switch (error instanceof LoamError && error.code) {
      case 'not_found':
        return 'file_not_found';
      case 'refused':
      case 'conflict':
        return 'permission_denied';
      case 'usage':
        return (await this.#isDirectory(path)) ? 'is_directory' : 'invalid_path';
      default:
        throw error;
    }
  }
}

/** Turns a failure into a result for the model to read. Thrown, it would end the agent's run. */
async function reporting<T>(operation: () => Promise<T>): Promise<T | { error: string }> {
  try {
    return await operation();
  } catch (error) {
    if (error instanceof LoamError) return { error: error.message };
    throw error;
  }
}

function describe(path: string, file: Schemas['File'], is_dir = file.type === 'dir'): FileInfo {
  const size = file.type === 'file' ? file.size : undefined;
  return { path: is_dir ? `${path}/` : path, is_dir, size, modified_at: file.mtime };
}
