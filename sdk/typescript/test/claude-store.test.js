import assert from 'node:assert/strict';
import { after, describe, test } from 'node:test';

import { runSessionStoreConformance } from '@anthropic-ai/claude-agent-sdk/testing';
import { LoamSessionStore } from '@loamfs/loam/claude';

import { startDaemon } from './support/daemon.js';

const daemon = await startDaemon({ after });
const { loam } = daemon;
const key = { projectKey: 'project', sessionId: 'session' };

let made = 0;
async function newStore(sandbox = `store-${++made}`) {
  await daemon.cli('create', sandbox);
  return new LoamSessionStore({ loam, sandbox });
}

describe("the SDK's conformance suite", () => runSessionStoreConformance(() => newStore(), { test }));

test('keys that look alike stay apart, and come back as they were given', async () => {
  const store = await newStore();
  const keys = [
    { projectKey: 'a/b', sessionId: 'c' },
    { projectKey: 'a', sessionId: 'b/c' },
    { projectKey: 'a', sessionId: 'b%2Fc' },
    { projectKey: 'a', sessionId: 'b', subpath: 'c' },
    { projectKey: 'a', sessionId: 'b', subpath: 'c/é %\n' },
  ];
  const entriesOf = (one) => [{ type: 'x', one, text: 'line\n\u2028\ud800' }];
  for (const one of keys) await store.append(one, entriesOf(one));
  for (const one of keys) assert.deepEqual(await store.load(one), entriesOf(one));
  assert.deepEqual((await store.listSessions('a')).map(({ sessionId }) => sessionId).sort(), ['b%2Fc', 'b/c']);
  assert.deepEqual((await store.listSubkeys({ projectKey: 'a', sessionId: 'b' })).sort(), ['c', 'c/é %\n']);
});

test('an append may be larger than a batch of the daemon, and repeated', async () => {
  const store = await newStore();
  const large = ['a', 'b', 'c'].map((uuid) => ({ type: 'x', uuid, text: uuid.repeat(11 << 20) }));
  const many = Array.from({ length: 50_001 }, (_, n) => ({ type: 'x', n }));
  await store.append(key, [...large, ...many]);
  await store.append(key, [large[0]]);
  assert.deepEqual(await store.load(key), [...large, ...many]);
});

test('a snapshot is read as it was, and refuses a write', async () => {
  const store = await newStore('past');
  await store.append(key, [{ type: 'early' }]);
  await loam.call('snapshot', { ref: 'past', name: 'then' });
  await store.append(key, [{ type: 'late' }]);
  const then = new LoamSessionStore({ loam, sandbox: 'past@then' });
  assert.deepEqual(await then.load(key), [{ type: 'early' }]);
  await assert.rejects(then.append(key, [{ type: 'x' }]), { name: 'LoamError' });
});

test('a missing sandbox is an error, not an empty store', async () => {
  const store = new LoamSessionStore({ loam, sandbox: 'missing' });
  for (const use of [
    () => store.load(key),
    () => store.listSessions('project'),
    () => store.append(key, [{ type: 'x' }]),
  ]) {
    await assert.rejects(use, { code: 'not_found' });
  }
});
