import { EventEmitter, on } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';
import { rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';

import {
  AbortError,
  query,
  type Options,
  type Query,
  type SDKMessage,
  type SDKUserMessage,
} from '@anthropic-ai/claude-agent-sdk';

import { checkOptions, placeOptions } from './options.js';
import { ClaudeProcess } from './process.js';
import { Prompts } from './prompts.js';
import { Recorder } from './recorder.js';
import type { Reply } from '../operations.js';
import type { Sandbox } from '../sandbox.js';

/** The SDK's default for `loadTimeoutMs`. */
const STORE_TIMEOUT_MS = 60_000;

export interface QueryParameters {
  prompt: string | AsyncIterable<SDKUserMessage>;
  options?: Options;
  /** Gets each turn once it is saved, before its result is delivered. If it throws, the query fails. */
  onTurn?: (turn: Reply<'turn'>) => void;
}

/** A query in a sandbox. It reads the SDK's messages as they come, so that saving a turn never waits for the caller. */
export class RecordedQuery {
  /** The SDK's query, with the recorder's messages in place of its own. */
  readonly query: Query;
  /** Resolves once Claude Code has gone and nothing is left to save. */
  readonly finished: Promise<void>;
  readonly #inner: Query;
  readonly #recorder: Recorder;
  readonly #prompts = new Prompts();
  #process: ClaudeProcess | undefined;
  /** What the SDK threw. It comes after the messages that were being saved. */
  #error: Error | undefined;

  constructor(sandbox: Sandbox, { prompt, options = {}, onTurn }: QueryParameters) {
    checkOptions(sandbox, options);
    const saved = new EventEmitter();
    const recorder = (this.#recorder = new Recorder(sandbox, options.loadTimeoutMs ?? STORE_TIMEOUT_MS, {
      message: (message) => saved.emit('message', message),
      turn: onTurn,
    }));
    const config = mkdtempSync(join(tmpdir(), 'loam-claude-'));
    try {
      this.#inner = query({
        prompt: typeof prompt === 'string' ? prompt : this.#prompts.hold(prompt),
        options: {
          ...placeOptions(sandbox, options, config),
          hooks: recorder.hooks(options.hooks),
          sessionStore: recorder.sessionStore,
          sessionStoreFlush: 'eager',
          spawnClaudeCodeProcess: (spawn) => {
            this.#process = new ClaudeProcess(sandbox, spawn, options);
            this.#process.ended.catch((error: unknown) => {
              recorder.fail(error);
            });
            return this.#process;
          },
        },
      });
    } catch (error) {
      rmSync(config, { recursive: true });
      throw error;
    }
    recorder.failed.addEventListener('abort', () => {
      this.#stop();
    });
    this.query = this.#present(this.#deliver(on(saved, 'message', { close: ['end'] }) as AsyncIterable<[SDKMessage]>));
    this.finished = this.#record(config).then(() => void saved.emit('end'));
  }

  /** Closes only once Claude Code has gone. With no answer from a hook, it would go on until the signal came. */
  #stop(): void {
    const close = () => {
      this.#inner.close();
    };
    this.#process?.kill();
    void Promise.resolve(this.#process?.ended).then(close, close);
  }

  async #record(config: string): Promise<void> {
    try {
      for await (const message of this.#inner) if (this.#prompts.note(message)) this.#recorder.take(message);
    } catch (error) {
      this.#error = error as Error;
    }
    await this.#process?.ended.catch(() => undefined); // The recorder has that failure.
    await this.#recorder.settled();
    await rm(config, { recursive: true, force: true }).catch((error: unknown) => (this.#error ??= error as Error));
  }

  async *#deliver(saved: AsyncIterable<[SDKMessage]>): AsyncGenerator<SDKMessage, void> {
    for await (const [message] of saved) yield message;
    this.#recorder.failed.throwIfAborted();
    if (!this.#error) return;
    // The SDK quotes the stderr only of a process that it started itself.
    const stderr = this.#process?.stderr.toString().trim();
    if (stderr && !(this.#error instanceof AbortError)) this.#error.message += `. stderr: ${stderr}`;
    throw this.#error;
  }

  #present(messages: AsyncGenerator<SDKMessage, void>): Query {
    const end = async () => {
      this.#inner.close();
      await this.finished;
      await messages.return();
      this.#recorder.failed.throwIfAborted();
    };
    const own: Record<string | symbol, unknown> = {
      next: () => messages.next(),
      return: () => end().then(() => messages.next()),
      throw: (error: unknown) => end().then(() => messages.throw(error)),
      [Symbol.asyncIterator]: () => this.query,
      [Symbol.asyncDispose]: end,
    };
    return new Proxy(this.#inner, {
      get: (inner, name) => {
        const value: unknown = Object.hasOwn(own, name) ? own[name] : Reflect.get(inner, name);
        return typeof value === 'function' ? (value.bind(inner) as unknown) : value;
      },
    });
  }
}
