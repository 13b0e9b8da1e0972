import { createHash } from 'node:crypto';

import type { ListArtifactKeysRequest as Session } from '@google/adk';

/** What Loam takes as printable. */
const PRINTABLE = /^[\p{L}\p{M}\p{N}\p{P}\p{S}\p{Zs}\p{Join_Control}]+$/u;
const MAX_USER_BYTES = 256;
const HASHED_USER = 'adk:';
const USER_SCOPE = 'user:';

function digest(...ids: string[]): string {
  return createHash('sha256').update(JSON.stringify(ids)).digest('hex').slice(0, 32);
}

/** Session ids repeat across users and apps. */
export function sandboxOf({ appName, userId, sessionId }: Session): string {
  return `adk-${digest(appName, userId, sessionId)}`;
}

/** ADK's own id wherever Loam takes it, so that it is the one to erase. */
export function userOf({ userId }: Session): string {
  const fits = PRINTABLE.test(userId) && Buffer.byteLength(userId) <= MAX_USER_BYTES;
  return fits && !userId.startsWith(HASHED_USER) ? userId : HASHED_USER + digest(userId);
}

export function isUsers(name: string): boolean {
  return name.startsWith(USER_SCOPE);
}

/** ADK's user scope is within an app, and Loam's is not. */
function userPrefix({ appName }: Session): string {
  return `${USER_SCOPE}${encodeURIComponent(appName)}/`;
}

function escape(text: string): string {
  return text.replace(/[^]/gu, (char) => (char !== '%' && PRINTABLE.test(char) ? char : encodeURIComponent(char)));
}

export function nameOf(session: Session, filename: string): string {
  if (isUsers(filename)) return userPrefix(session) + escape(filename.slice(USER_SCOPE.length));
  return escape(filename).replace(/^tenant:/, 'tenant%3A'); // ADK has no such scope.
}

/** Reverses nameOf. A name that it cannot give, such as another app's, has no filename. */
export function filenameOf(session: Session, name: string): string | undefined {
  try {
    const filename = decodeURIComponent(isUsers(name) ? USER_SCOPE + name.slice(userPrefix(session).length) : name);
    return nameOf(session, filename) === name ? filename : undefined;
  } catch {
    return undefined;
  }
}
