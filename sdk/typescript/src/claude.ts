import type { Query } from '@anthropic-ai/claude-agent-sdk';

import { RecordedQuery, type QueryParameters } from './claude/query.js';
import { LoamError } from './error.js';
import type { Schemas } from './operations.js';
import { Sandbox, type SandboxOptions } from './sandbox.js';

export { LoamSessionStore } from './claude/store.js';

/** Runs the Claude Agent SDK in a sandbox, whose snapshots then hold the files and the conversation together. */
export class LoamAgent {
  readonly #sandbox: Sandbox;
  readonly #running = new Set<RecordedQuery>();
  #closed = false;

  /** Creates or resumes a sandbox, and keeps it mounted until `close`. */
  static async open(options: Omit<SandboxOptions, 'timeoutMs' | 'maxOutputBytes'>): Promise<LoamAgent> {
    return new LoamAgent(await Sandbox.open(options));
  }

  private constructor(sandbox: Sandbox) {
    this.#sandbox = sandbox;
  }

  /** The routes, and what to reconcile before going on. */
  get mount(): Schemas['Mount'] {
    return this.#sandbox.mount;
  }

  /** The SDK's `query`. A result arrives only once its turn is saved; if that fails, the query throws a `LoamError`. */
  query(parameters: QueryParameters): Query {
    if (this.#closed) throw new LoamError('usage', `the sandbox ${this.#sandbox.name} was closed; open it again`);
    const running = new RecordedQuery(this.#sandbox, parameters);
    this.#running.add(running);
    void running.finished.then(() => this.#running.delete(running));
    return running.query;
  }

  /** Ends the queries that still run, and releases the sandbox. */
  async close(): Promise<void> {
    this.#closed = true;
    for (const { query } of this.#running) query.close();
    await Promise.all([...this.#running].map(({ finished }) => finished));
    await this.#sandbox.close();
  }
}
