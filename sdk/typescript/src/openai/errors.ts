import {
  SandboxProviderError,
  SandboxUnsupportedFeatureError,
  SandboxWorkspaceReadNotFoundError,
} from '@openai/agents-core/sandbox';

import { LoamError } from '../error.js';

export function unsupported(feature: string, instead: string): Error {
  return new SandboxUnsupportedFeatureError(`Loam cannot honour ${feature}; ${instead}`, { provider: 'loam', feature });
}

export function refuseRunAs(runAs: string | undefined): void {
  if (runAs !== undefined) throw unsupported('runAs', 'give the client an owner, which runs every command');
}

/** Gives Loam's failures the SDK's classes, with Loam's code in `details`. `Missing` is the class for not_found. */
export async function translated<T>(attempt: Promise<T>, Missing = SandboxProviderError): Promise<T> {
  try {
    return await attempt;
  } catch (cause) {
    if (!(cause instanceof LoamError)) throw cause;
    const Failure = cause.code === 'not_found' ? Missing : SandboxProviderError;
    throw Object.assign(new Failure(cause.message, { provider: 'loam', code: cause.code }), { cause });
  }
}

/** For a read, where the SDK takes a missing path for an empty one. */
export function translatedRead<T>(attempt: Promise<T>): Promise<T> {
  return translated(attempt, SandboxWorkspaceReadNotFoundError);
}
