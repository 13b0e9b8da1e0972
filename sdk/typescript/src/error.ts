import type { Schemas } from './operations.js';

/** A failure that the daemon reported, or a failure to reach it. The message is one line for a person. */
export class LoamError extends Error {
  override readonly name = 'LoamError';

  constructor(
    readonly code: Schemas['Error']['code'],
    message: string,
    options?: ErrorOptions,
  ) {
    super(message, options);
  }
}

/** Reads the body of a failed reply, which is also what `loam --json` prints when it fails. */
export function parseError(text: string): LoamError | undefined {
  try {
    const { error } = JSON.parse(text) as Schemas['ErrorReply'];
    return typeof error.code === 'string' ? new LoamError(error.code, error.message) : undefined;
  } catch {
    return undefined;
  }
}

/** Gives undefined in place of a failure with this code. */
export async function unless<T>(code: LoamError['code'], attempt: Promise<T>): Promise<T | undefined> {
  try {
    return await attempt;
  } catch (error) {
    if (error instanceof LoamError && error.code === code) return undefined;
    throw error;
  }
}
