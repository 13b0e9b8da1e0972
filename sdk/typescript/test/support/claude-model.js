import { randomUUID } from 'node:crypto';

import { startModel } from './model.js';

/** Serves a scripted model as the Messages API. `env` points Claude Code at it, and at nothing else. */
export async function startClaude(scope) {
  const model = await startModel(scope, { path: /^\/v1\/messages(\?|$)/, reply, aside: ({ tools }) => !tools?.length });
  return {
    ...model,
    env: {
      ANTHROPIC_API_KEY: 'dummy',
      ANTHROPIC_BASE_URL: model.url,
      CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: '1',
      DISABLE_TELEMETRY: '1',
      DISABLE_ERROR_REPORTING: '1',
      DISABLE_AUTOUPDATER: '1',
      DO_NOT_TRACK: '1',
    },
    /** The conversation that the model last received, as JSON. */
    heard: () => JSON.stringify(model.requests.at(-1).messages),
  };
}

function* reply(blocks, { model }) {
  const usage = { input_tokens: 1, output_tokens: 1 };
  yield {
    type: 'message_start',
    message: { id: `msg_${randomUUID()}`, type: 'message', role: 'assistant', model, content: [], usage },
  };
  for (const [index, block] of blocks.entries()) {
    const [content_block, delta] = block.input
      ? [
          { ...block, type: 'tool_use', input: {} },
          { type: 'input_json_delta', partial_json: JSON.stringify(block.input) },
        ]
      : [
          { type: 'text', text: '' },
          { type: 'text_delta', text: block },
        ];
    yield { type: 'content_block_start', index, content_block };
    yield { type: 'content_block_delta', index, delta };
    yield { type: 'content_block_stop', index };
  }
  yield { type: 'message_delta', delta: { stop_reason: blocks.at(-1).input ? 'tool_use' : 'end_turn' }, usage };
  yield { type: 'message_stop' };
}
