import type { routes } from './generated/routes.js';
import type { components, operations } from './generated/schema.js';

export type Schemas = components['schemas'];

type Routes = typeof routes;
export type Operation = keyof Routes;

/** The operations whose reply has this format. */
export type Answering<Format> = { [O in Operation]: Routes[O]['reply'] extends Format ? O : never }[Operation];

/** The body of an upload. Only a string or an array can be sent again after a lost connection. */
export type Content = string | Uint8Array | AsyncIterable<Uint8Array>;

type Present<T> = [NonNullable<T>] extends [never] ? unknown : NonNullable<T>;
type Json<T> = T extends { content: { 'application/json': infer Value } } ? Value : never;
type Body<O extends Operation> = {
  none: unknown;
  json: Json<operations[O]['requestBody']>;
  bytes: { content: Content };
}[Routes[O]['body']];

/** An operation's parameters and the fields of its body, as one object. An upload's bytes are `content`. */
export type Input<O extends Operation> = object &
  Present<operations[O]['parameters']['query']> &
  Present<operations[O]['parameters']['path']> &
  Body<O>;

/** What an operation answers. */
export type Reply<O extends Operation> = operations[O]['responses'] extends { 200: infer Success }
  ? Json<Success>
  : never;
