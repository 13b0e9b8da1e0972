import { randomUUID } from 'node:crypto';
import type { IncomingMessage } from 'node:http';
import type { Socket } from 'node:net';
import { resolve } from 'node:path';
import { Duplex } from 'node:stream';
import { text } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';

import { LoamError, parseError } from './error.js';
import { version } from './generated/version.js';
import type { Answering, Input, Operation, Reply } from './operations.js';
import { records, type AuditRecord } from './records.js';
import { ConnectionLost, encode, escape, exchange, isStream, type Request } from './request.js';
import { defaultSocket, dial, variable } from './socket.js';

/** How often a request is sent before a lost connection is reported. */
const ATTEMPTS = 3;
/** Keeps a stream of events that ends at once from being asked for in a tight loop. */
const RECONNECT_MS = 50;

interface Settings {
  /** The default is the command line's: `LOAM_SOCKET`, or else `control.sock` in the home. */
  socket?: string;
  /** The default is `LOAM_TENANT`, or else the socket's own. */
  tenant?: string;
  /** Whom the calls are made for, which the audit record keeps as a claim. The default is `LOAM_ACTOR`. */
  actor?: string;
}

interface Cancellable {
  signal?: AbortSignal;
}

interface CallOptions extends Cancellable {
  /** Calls that repeat this key take effect once. The default is a new key, which covers the client's own retries. */
  idempotencyKey?: string;
}

/** A sandbox that stays mounted until `end`, or until this process ends. */
export interface Run extends Reply<'start-run'> {
  /** Releases the sandbox. If nothing else holds it, it is unmounted and snapshotted first. */
  end(): Promise<Reply<'end-run'>>;
}

/** Calls one daemon. It keeps no connection between calls, and needs no closing. */
export class Loam {
  readonly socket: string;
  readonly tenant: string | undefined;
  readonly actor: string | undefined;

  constructor({ socket, tenant, actor }: Settings = {}) {
    this.socket = resolve(socket ?? defaultSocket());
    this.tenant = tenant ?? variable('LOAM_TENANT');
    this.actor = actor ?? variable('LOAM_ACTOR');
  }

  /** Performs the operation with this id in the OpenAPI file. It takes effect once, even if the daemon's worker dies meanwhile. */
  async call<O extends Exclude<Answering<'json'>, 'start-run'>>(
    operation: O,
    input: Input<O>,
    { signal, idempotencyKey = randomUUID() }: CallOptions = {},
  ): Promise<Reply<O>> {
    const request = this.#encode(operation, input);
    if (request.method !== 'GET') request.headers['Idempotency-Key'] = escape('idempotencyKey', idempotencyKey);
    const attempt = async () => (await readJson(await this.#send(request, signal))) as Reply<O>;
    return retried(attempt, isStream(request.body) ? 1 : ATTEMPTS, signal);
  }

  /** Performs an operation that answers with bytes. A download that ends short throws, with the daemon's reason. */
  async *download<O extends Answering<'bytes'>>(
    operation: O,
    input: Input<O>,
    { signal }: Cancellable = {},
  ): AsyncGenerator<Buffer, void> {
    let offset = (input as { offset?: number }).offset ?? 0;
    const response = await this.#send(this.#encode(operation, input), signal);
    try {
      for await (const chunk of response as AsyncIterable<Buffer>) {
        offset += chunk.length;
        yield chunk;
      }
    } catch (cause) {
      // The daemon can only cut a reply short. Asking for the rest tells why it did.
      (await this.#send(this.#encode(operation, { ...input, offset }), signal)).destroy();
      throw new ConnectionLost(cause);
    }
  }

  /** Yields the tenant's audit records from every host, oldest first. A list that ends short throws. */
  async *audit(filter: Input<'audit'> = {}, { signal }: Cancellable = {}): AsyncGenerator<AuditRecord, void> {
    yield* records(await this.#send(this.#encode('audit', filter), signal), signal);
  }

  /**
   * Follows this host's audit records, and returns once it is subscribed. None is missed or repeated across a
   * restart of the worker. The connection lasts until you leave the loop over them, or until the signal.
   */
  async events(filter: Input<'events'> = {}, { signal }: Cancellable = {}): Promise<AsyncGenerator<AuditRecord, void>> {
    let { after } = filter;
    const subscribe = async () => {
      const request = this.#encode('events', { ...filter, after });
      const response = await retried(() => this.#send(request, signal), ATTEMPTS, signal);
      after = Number(response.headers['loam-events-after']);
      return response;
    };
    async function* follow(response: IncomingMessage): AsyncGenerator<AuditRecord, void> {
      for (; ; response = await subscribe()) {
        try {
          yield* records(response, signal, (number) => (after = number));
        } catch (error) {
          if (!(error instanceof ConnectionLost)) throw error;
        }
        await sleep(RECONNECT_MS);
      }
    }
    return follow(await subscribe());
  }

  /** Creates or resumes a sandbox, and holds it mounted. */
  async startRun(input: Input<'start-run'>, { signal }: Cancellable = {}): Promise<Run> {
    const request = this.#encode('start-run', input);
    const hold = await dial(this.socket, signal);
    try {
      const started = (await readJson(await this.#send(request, signal, lend(hold)))) as Reply<'start-run'>;
      hold.unref();
      return { ...started, end: () => this.call('end-run', { id: started.id }).finally(() => hold.destroy()) };
    } catch (error) {
      hold.destroy();
      signal?.throwIfAborted();
      throw error;
    }
  }

  #encode(operation: Operation, input: object): Request {
    return encode(operation, input, {
      'Loam-Version': version,
      ...(this.tenant !== undefined && { 'Loam-Tenant': escape('tenant', this.tenant) }),
      ...(this.actor !== undefined && { 'Loam-Actor': escape('actor', this.actor) }),
    });
  }

  /** Returns a successful response. Each has its own connection: one that idled would race with a restart of the worker. */
  async #send(request: Request, signal?: AbortSignal, connection?: Duplex): Promise<IncomingMessage> {
    try {
      const response = await exchange(connection ?? (await dial(this.socket, signal)), request, signal);
      if (response.statusCode === 200) return response;
      throw parseError(await readText(response)) ?? foreign(response);
    } catch (error) {
      signal?.throwIfAborted();
      throw error;
    }
  }
}

async function retried<T>(attempt: () => Promise<T>, attempts: number, signal?: AbortSignal): Promise<T> {
  for (let left = attempts - 1; ; left--) {
    try {
      return await attempt();
    } catch (error) {
      signal?.throwIfAborted();
      if (!(error instanceof ConnectionLost) || left === 0) throw error;
    }
  }
}

function foreign({ statusCode = 0, headers }: IncomingMessage): LoamError {
  // The daemon's HTTP server gives this one before Loam sees the request.
  if (statusCode === 431) return new LoamError('refused', "the request's parameters are too long; give at most 64 KiB");
  if (headers['loam-version']) {
    const versions = `the daemon is version ${JSON.stringify(headers['loam-version'])} and the client "${version}"`;
    return new LoamError('failed', `the reply (${statusCode}) cannot be read; ${versions}, so upgrade the older one`);
  }
  return new LoamError('failed', `the socket's answer (${statusCode}) is not a reply of Loam's; check its path`);
}

async function readText(response: IncomingMessage): Promise<string> {
  try {
    return await text(response);
  } catch (cause) {
    throw new ConnectionLost(cause);
  }
}

async function readJson(response: IncomingMessage): Promise<unknown> {
  const body = await readText(response);
  try {
    return JSON.parse(body);
  } catch {
    throw foreign(response);
  }
}

/** Lets node:http use a socket but not close it, as it would after the reply. */
function lend(socket: Socket): Duplex {
  const loan = new Duplex({
    read: () => undefined,
    write: (chunk: Buffer, _, done) => {
      // A request ends with an empty write, which fails if the daemon has already refused and closed.
      if (chunk.length === 0) done();
      else socket.write(chunk, done);
    },
  });
  socket.on('data', (chunk) => loan.push(chunk));
  socket.on('end', () => loan.push(null));
  socket.on('error', (error) => loan.destroy(error));
  return loan;
}
