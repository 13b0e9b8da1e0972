import { once } from 'node:events';
import { createServer } from 'node:http';
import { json } from 'node:stream/consumers';

let serial = 0;

/** A step that calls a tool. */
export const call = (name, input) => ({ id: `call_${++serial}`, name, input });

/**
 * Serves a model on loopback. Each request takes the script's next step: a text, a call, a list of those,
 * an Error to refuse with, or a function of the request that returns one of those.
 *
 * `api` is the provider's side of it. It has the `path` to serve, and `reply(blocks, request)`, which gives
 * a JSON value or a generator of events. A request for which `aside(request)` holds takes no step.
 */
export async function startModel(scope, api) {
  const steps = [];
  const requests = [];
  async function next(request) {
    if (api.aside?.(request)) return 'an aside';
    requests.push(request);
    const step = steps.shift() ?? new Error('the script has ended');
    return typeof step === 'function' ? step(request) : step;
  }
  const server = createServer(async (incoming, response) => {
    const send = (status, value) =>
      response.writeHead(status, { 'Content-Type': 'application/json' }).end(JSON.stringify(value));
    if (incoming.method !== 'POST' || !api.path.test(incoming.url)) return send(404, {});
    const request = await json(incoming);
    const step = await next(request).catch((error) => error);
    if (step instanceof Error) {
      return send(400, { type: 'error', error: { type: 'invalid_request_error', message: step.message } });
    }
    const reply = api.reply([step].flat(), request);
    if (!reply[Symbol.iterator]) return send(200, reply);
    response.writeHead(200, { 'Content-Type': 'text/event-stream' });
    for (const event of reply) response.write(`event: ${event.type}\ndata: ${JSON.stringify(event)}\n\n`);
    response.end();
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  scope.after(() => server.close().closeAllConnections());
  return {
    url: `http://127.0.0.1:${server.address().port}`,
    requests,
    script: (...more) => steps.push(...more),
    clear: () => steps.splice(0),
  };
}
