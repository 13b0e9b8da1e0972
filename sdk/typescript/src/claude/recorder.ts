import { randomUUID } from 'node:crypto';
import { EventEmitter, once } from 'node:events';
import { setImmediate as nextTick } from 'node:timers/promises';

import type {
  HookCallback,
  Options,
  SDKMessage,
  SDKResultMessage,
  SessionKey,
  SessionStore,
  SessionStoreEntry,
} from '@anthropic-ai/claude-agent-sdk';

import { LoamSessionStore, streamOf } from './store.js';
import { LoamError, unless } from '../error.js';
import type { Reply } from '../operations.js';
import type { Sandbox } from '../sandbox.js';

/** Claude Code goes on without a hook that is late, so this is longer than any snapshot. */
const HOOK_TIMEOUT_SECONDS = 86_400;

/** The model of the messages that Claude Code writes itself, and does not always keep. */
const SYNTHETIC = '<synthetic>';

interface Listeners {
  /** Gets each message once all that came before it is saved. */
  message: (message: SDKMessage) => void;
  turn?: (turn: Reply<'turn'>) => void;
}

/**
 * Saves one query: its transcript, a snapshot after each batch of tool calls, and its turns.
 * These happen one at a time, in the order in which Claude Code sent them, and the first failure ends them all:
 * an entry that was kept after a lost one would cut the conversation off from its past.
 */
export class Recorder {
  readonly #failure = new AbortController();
  /** Its reason is the first failure. */
  readonly failed: AbortSignal = this.#failure.signal;
  readonly #store: LoamSessionStore;
  #queue = Promise.resolve();

  /** The uuids of the entries that were mirrored, and the ids of the tool calls that they answer. */
  readonly #mirrored = new Set<string>();
  readonly #arrivals = new EventEmitter();
  /** How many entries each stream had when this query last used it. */
  readonly #lengths = new Map<string, number>();
  #lastReply: { uuid: string; model: string } | undefined;

  constructor(
    private readonly sandbox: Sandbox,
    private readonly patienceMs: number,
    private readonly on: Listeners,
  ) {
    this.#store = new LoamSessionStore({ loam: sandbox.loam, sandbox: sandbox.name });
  }

  readonly sessionStore: SessionStore = {
    // This does not wait for the daemon: the SDK would give up on a slow append, and go on with the next.
    append: async (key, entries) => {
      await nextTick(); // A result that the SDK read before these entries has yet to reach `take`.
      void this.#inOrder(() => this.#append(key, entries));
      for (const id of entries.flatMap(idsOf)) this.#mirrored.add(id);
      this.#arrivals.emit('entries');
    },
    load: async (key) => {
      const entries = await this.#store.load(key);
      this.#lengths.set(streamOf(key), entries?.length ?? 0);
      return entries;
    },
    listSessions: (projectKey) => this.#store.listSessions(projectKey),
    listSubkeys: (key) => this.#store.listSubkeys(key),
  };

  /** Adds the recorder's hooks to the caller's. */
  hooks(theirs: Options['hooks'] = {}): Options['hooks'] {
    const matcher = (hook: HookCallback) => ({ hooks: [hook], timeout: HOOK_TIMEOUT_SECONDS });
    return {
      ...theirs,
      PreToolUse: [...(theirs.PreToolUse ?? []), matcher(this.#beforeTool)],
      PostToolBatch: [...(theirs.PostToolBatch ?? []), matcher(this.#afterBatch)],
    };
  }

  /** Takes the query's next message. */
  take(message: SDKMessage): void {
    void this.#inOrder(async () => {
      if (message.type === 'assistant' && !message.parent_tool_use_id && message.message.model !== SYNTHETIC) {
        this.#lastReply = { uuid: message.uuid, model: message.message.model };
      } else if (message.type === 'result') {
        await this.#endTurn(message);
      } else if (message.type === 'system' && message.subtype === 'mirror_error') {
        throw new LoamError('failed', `the conversation was not saved: ${message.error}`);
      }
      this.on.message(message);
    });
  }

  fail(reason: unknown): void {
    this.#failure.abort(reason);
  }

  /** Resolves once all that was taken is saved, or has failed. */
  settled(): Promise<void> {
    return this.#queue;
  }

  #inOrder(step: () => Promise<unknown>): Promise<void> {
    return (this.#queue = this.#queue.then(async () => {
      try {
        if (!this.failed.aborted) await step();
      } catch (error) {
        this.fail(error);
      }
    }));
  }

  async #append(key: SessionKey, entries: SessionStoreEntry[]): Promise<void> {
    const stream = streamOf(key);
    if ((await this.#length(stream)) < (this.#lengths.get(stream) ?? 0)) {
      throw new LoamError('conflict', `${this.sandbox.name} was restored while a query ran; resume in a new query`);
    }
    await this.#store.append(key, entries);
    this.#lengths.set(stream, await this.#length(stream));
  }

  async #length(stream: string): Promise<number> {
    const { loam, name } = this.sandbox;
    return (await unless('not_found', loam.call('list-streams', { sandbox: name, stream })))?.[0]?.entries ?? 0;
  }

  /** Keeps a tool from changing files under the snapshot of the turn before, or once nothing can be saved. */
  readonly #beforeTool: HookCallback = async () => {
    await this.#queue;
    if (!this.failed.aborted) return {};
    return { continue: false, hookSpecificOutput: { hookEventName: 'PreToolUse', permissionDecision: 'deny' } };
  };

  /** Snapshots once the transcript has the batch's results. Without them, a resume says that the calls were interrupted. */
  readonly #afterBatch: HookCallback = async (input, _, { signal }) => {
    // A subagent's batch is in the middle of its parent's call, where no conversation could resume.
    if (input.hook_event_name !== 'PostToolBatch' || input.agent_id !== undefined) return {};
    const late = AbortSignal.timeout(this.patienceMs);
    try {
      while (!input.tool_calls.every((call) => this.#mirrored.has(call.tool_use_id))) {
        await once(this.#arrivals, 'entries', { signal: AbortSignal.any([signal, late]) });
      }
      const labels = { session: input.session_id, tool_use: input.tool_calls[0]?.tool_use_id ?? '' };
      await this.#inOrder(() => this.sandbox.loam.call('snapshot', { ref: this.sandbox.name, labels }));
    } catch {
      if (late.aborted) this.fail(notMirrored("a tool's result"));
    }
    return this.failed.aborted ? { continue: false } : {};
  };

  async #endTurn(result: SDKResultMessage): Promise<void> {
    const { loam, name } = this.sandbox;
    const reply = this.#lastReply;
    this.#lastReply = undefined;
    if (result.is_error) {
      // Its outputs may be half made, so none is promoted.
      await loam.call('snapshot', { ref: name, if_changed: true });
      return;
    }
    if (reply && !this.#mirrored.has(reply.uuid)) throw notMirrored("the model's reply");
    const turn = await loam.call('turn', {
      sandbox: name,
      model: reply?.model,
      labels: { session: result.session_id },
    });
    const { session_id } = result;
    for (const content of warningsOf(turn)) {
      this.on.message({
        type: 'system',
        subtype: 'informational',
        level: 'warning',
        content,
        uuid: randomUUID(),
        session_id,
      });
    }
    this.on.turn?.(turn);
  }
}

function notMirrored(what: string): LoamError {
  return new LoamError(
    'failed',
    `Claude Code did not mirror ${what}, so the turn was not saved; check that it keeps its transcript, in the CLAUDE_CONFIG_DIR that it is given`,
  );
}

function idsOf({ uuid, message }: SessionStoreEntry): string[] {
  const content = (message as { content?: unknown } | undefined)?.content;
  const blocks = (Array.isArray(content) ? content : []) as { tool_use_id?: string }[];
  return [uuid, ...blocks.map((block) => block.tool_use_id)].filter((id) => id !== undefined);
}

function warningsOf({ refused, more_refused, unmerged }: Reply<'turn'>): string[] {
  return [
    ...(refused ?? []).map(({ path, reason }) => `${JSON.stringify(path)} was not promoted: ${reason}`),
    ...(more_refused ? [`${more_refused} more outputs were not promoted`] : []),
    ...(unmerged ?? []),
  ];
}
