import { buffer } from 'node:stream/consumers';

import type { SessionKey, SessionStore, SessionStoreEntry } from '@anthropic-ai/claude-agent-sdk';

import { Loam } from '../client.js';
import { unless } from '../error.js';
import type { Schemas } from '../operations.js';
import { escape } from '../request.js';

/** An append is sent in batches of this size, which with one more entry are still within the daemon's limits. */
const BATCH_BYTES = 8 << 20;
const BATCH_ENTRIES = 10_000;

const projectOf = (projectKey: string) => `claude/${escape('projectKey', projectKey)}`;

/** The stream of the transcript that holds a session, or one of its subagents. */
export function streamOf({ projectKey, sessionId, subpath }: SessionKey): string {
  const parts = [sessionId, ...(subpath?.split('/') ?? [])];
  return [projectOf(projectKey), ...parts.map((part) => escape('a session key', part))].join('/');
}

function* batches(entries: SessionStoreEntry[]): Generator<string> {
  let lines: string[] = [];
  let bytes = 0;
  for (const entry of entries) {
    const line = JSON.stringify(entry);
    lines.push(line);
    bytes += Buffer.byteLength(line);
    if (bytes < BATCH_BYTES && lines.length < BATCH_ENTRIES) continue;
    yield lines.join('\n');
    [lines, bytes] = [[], 0];
  }
  if (lines.length > 0) yield lines.join('\n');
}

/** Keeps sessions in the transcript of a sandbox that exists, mounted or not. A `SANDBOX@SNAPSHOT` can be read. */
export class LoamSessionStore implements SessionStore {
  readonly #loam: Loam;
  readonly #sandbox: string;

  constructor({ sandbox, loam = new Loam() }: { sandbox: string; loam?: Loam }) {
    this.#loam = loam;
    this.#sandbox = sandbox;
  }

  async append(key: SessionKey, entries: SessionStoreEntry[]): Promise<void> {
    for (const content of batches(entries)) {
      await this.#loam.call('append-transcript', { sandbox: this.#sandbox, stream: streamOf(key), content });
    }
  }

  async load(key: SessionKey): Promise<SessionStoreEntry[] | null> {
    const stream = streamOf(key);
    // Reading would give not_found for a missing sandbox too, which must not pass for a new session.
    if (!(await this.#streams()).some(({ name }) => name === stream)) return null;
    const lines = await buffer(this.#loam.download('read-transcript', { sandbox: this.#sandbox, stream }));
    const entries: SessionStoreEntry[] = [];
    // Line by line, because a session can be longer than the longest string.
    for (let start = 0, end; (end = lines.indexOf('\n', start)) >= 0; start = end + 1) {
      entries.push(JSON.parse(lines.toString('utf8', start, end)) as SessionStoreEntry);
    }
    return entries;
  }

  async listSessions(projectKey: string): Promise<{ sessionId: string; mtime: number }[]> {
    return (await this.#below(projectOf(projectKey)))
      .filter(({ rest }) => !rest.includes('/'))
      .map(({ rest, changed }) => ({ sessionId: decodeURIComponent(rest), mtime: Date.parse(changed) }));
  }

  async listSubkeys({ projectKey, sessionId }: Omit<SessionKey, 'subpath'>): Promise<string[]> {
    return (await this.#below(streamOf({ projectKey, sessionId }))).map(({ rest }) => decodeURIComponent(rest));
  }

  /** Snapshots keep their copy. */
  async delete(key: SessionKey): Promise<void> {
    const own = streamOf(key);
    const subagents = key.subpath === undefined ? await this.#below(own) : [];
    // The session goes last, so that it is still listed if this fails.
    for (const stream of [...subagents.map(({ name }) => name), own]) {
      await unless('not_found', this.#loam.call('remove-transcript', { sandbox: this.#sandbox, stream }));
    }
  }

  async #streams(): Promise<Schemas['Stream'][]> {
    return (await this.#loam.call('list-streams', { sandbox: this.#sandbox })) ?? [];
  }

  async #below(parent: string): Promise<(Schemas['Stream'] & { rest: string })[]> {
    return (await this.#streams())
      .filter(({ name }) => name.startsWith(`${parent}/`))
      .map((stream) => ({ ...stream, rest: stream.name.slice(parent.length + 1) }));
  }
}
