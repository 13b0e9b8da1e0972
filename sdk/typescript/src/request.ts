import { request, type IncomingMessage, type OutgoingHttpHeaders } from 'node:http';
import { Readable, type Duplex } from 'node:stream';
import { pipeline } from 'node:stream/promises';

import { LoamError } from './error.js';
import { routes } from './generated/routes.js';
import type { Content, Operation } from './operations.js';

export interface Request {
  method: string;
  path: string;
  headers: OutgoingHttpHeaders;
  body: Content | undefined;
}

type Scalar = string | number | boolean;

/** Half of a surrogate pair, which UTF-8 would turn into U+FFFD, and so into another name. */
const LONE_SURROGATE = /\p{Surrogate}/u;

function checked<T>(name: string, value: T): T {
  if (typeof value === 'string' && LONE_SURROGATE.test(value)) {
    throw new LoamError('usage', `${name} is not valid Unicode; remove its lone surrogate`);
  }
  return value;
}

/** Encodes a value for a URL or a header. */
export function escape(name: string, value: Scalar): string {
  return encodeURIComponent(checked(name, value));
}

/** Sorts the fields of an input into path, query and body. An unknown field is sent, for the daemon to refuse. */
export function encode(operation: Operation, input: object, headers: OutgoingHttpHeaders): Request {
  if (!Object.hasOwn(routes, operation)) {
    throw new LoamError('usage', `this client has no operation ${JSON.stringify(operation)}; see openapi.json`);
  }
  const route = routes[operation];
  const inQuery: readonly string[] = route.query;
  const query: string[] = [];
  const fields: Record<string, unknown> = {};
  let path: string = route.path;
  let body: Content | undefined;
  for (const [name, value] of Object.entries(input) as [string, unknown][]) {
    if (value === undefined) continue;
    if (path.includes(`{${name}}`)) {
      path = path.replace(`{${name}}`, escape(name, value as Scalar));
    } else if (route.body === 'bytes' && name === 'content') {
      body = value as Content;
    } else if (route.body === 'json' && !inQuery.includes(name)) {
      fields[name] = value;
    } else if (value !== null) {
      for (const item of [value].flat()) query.push(`${escape(name, name)}=${escape(name, item as Scalar)}`);
    }
  }
  if (route.body === 'json') body = JSON.stringify(fields, checked);
  return { method: route.method, path: query.length > 0 ? `${path}?${query.join('&')}` : path, headers, body };
}

export function isStream(body: Content | undefined): body is AsyncIterable<Uint8Array> {
  return typeof body === 'object' && Symbol.asyncIterator in body;
}

/** The connection ended before the whole reply came, so the request may or may not have taken effect. */
export class ConnectionLost extends LoamError {
  constructor(cause: unknown) {
    const reason = cause instanceof Error ? cause.message : String(cause);
    super('unreachable', `lost the daemon (${reason}); see "loam status" before you try again`, { cause });
  }
}

/** Sends one request, and returns once the header of its reply has come. */
export function exchange(
  connection: Duplex,
  { method, path, headers, body }: Request,
  signal?: AbortSignal,
): Promise<IncomingMessage> {
  return new Promise((resolve, reject) => {
    // Asked to close, the daemon would do so under an upload that it refuses, and its reason would be lost.
    const options = { host: 'loam', method, path, headers: { ...headers, Connection: 'keep-alive' }, signal };
    const outgoing = request({ ...options, createConnection: () => connection });
    outgoing.on('error', (cause) => {
      reject(new ConnectionLost(cause));
    });
    outgoing.on('response', (response) => {
      resolve(response.on('close', () => connection.destroy()));
    });
    if (!isStream(body)) {
      outgoing.end(body);
      return;
    }
    // A source that fails breaks the upload off, and the daemon keeps none of it.
    const source = Readable.from(body).on('error', (error) => {
      if (!outgoing.destroyed) reject(error);
    });
    pipeline(source, outgoing).catch(() => undefined);
  });
}
