import { randomUUID } from 'node:crypto';

import type { SDKMessage, SDKUserMessage } from '@anthropic-ai/claude-agent-sdk';

/** What Claude Code tells of a prompt that has a uuid. The SDK passes it on, and has no type for it. */
interface Lifecycle {
  type: 'command_lifecycle';
  command_uuid: string;
  state: string;
}

/**
 * Keeps a stream of prompts open until its last one is answered. The SDK can take the end of an earlier turn
 * for the end of them all, and close stdin: no hook works after that, so the last turn's tools would be refused.
 */
export class Prompts {
  /** The uuids that were added to the caller's prompts. */
  readonly #added = new Set<string>();
  #last: { uuid: string; answered: () => void } | undefined;

  async *hold(prompts: AsyncIterable<SDKUserMessage>): AsyncGenerator<SDKUserMessage, void> {
    let answer: Promise<void> | undefined;
    for await (const prompt of prompts) {
      const uuid = prompt.uuid ?? randomUUID();
      if (uuid !== prompt.uuid) this.#added.add(uuid);
      answer = new Promise((answered) => (this.#last = { uuid, answered }));
      yield { ...prompt, uuid };
    }
    await answer;
  }

  /** Notes a message, and says whether the caller would have got it without the added uuids. */
  note(message: SDKMessage | Lifecycle): boolean {
    const last = this.#last;
    if (message.type === 'result' && last && message.user_message_uuids?.includes(last.uuid)) last.answered();
    if (message.type !== 'command_lifecycle') return true;
    // A prompt that is cancelled gets no result.
    if (message.command_uuid === last?.uuid && !['queued', 'started'].includes(message.state)) last.answered();
    return !this.#added.has(message.command_uuid);
  }
}
