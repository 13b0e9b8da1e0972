import type { IncomingMessage } from 'node:http';

import { LoamError } from './error.js';
import type { Schemas } from './operations.js';
import { ConnectionLost } from './request.js';

export type AuditRecord = Schemas['AuditRecord'];

async function* lines(response: IncomingMessage): AsyncGenerator<string, void> {
  let rest = '';
  try {
    for await (const chunk of response.setEncoding('utf8') as AsyncIterable<string>) {
      const whole = (rest + chunk).split('\n');
      rest = whole.pop() ?? '';
      yield* whole;
    }
  } catch (cause) {
    throw new ConnectionLost(cause);
  }
}

/** Reads a stream of records, and tells `reached` the number after which another would go on. */
export async function* records(
  response: IncomingMessage,
  signal?: AbortSignal,
  reached?: (number: number) => void,
): AsyncGenerator<AuditRecord, void> {
  try {
    for await (const text of lines(response)) {
      const line = JSON.parse(text) as Schemas['AuditLine'];
      if (line.error) throw new LoamError(line.error.code, line.error.message);
      const number = line.record?.number ?? line.reached;
      if (number !== undefined) reached?.(number);
      if (line.record) yield line.record;
    }
  } finally {
    signal?.throwIfAborted();
  }
}
