import assert from 'node:assert/strict';
import { createHash } from 'node:crypto';
import { after, test } from 'node:test';

import * as adk from '@google/adk';
import { Loam } from '@loamfs/loam';
import { LoamArtifactService } from '@loamfs/loam/adk';
import { z } from 'zod';

import { startDaemon } from './support/daemon.js';
import { runExample } from './support/example.js';
import { call, startModel } from './support/model.js';

adk.setLogLevel(adk.LogLevel.ERROR);
const daemon = await startDaemon({ after });
const { loam } = daemon;
const service = new LoamArtifactService({ loam });

const gemini = {
  path: /:generateContent$/,
  reply(blocks) {
    const parts = blocks.map((b) => (b.name ? { functionCall: { name: b.name, args: b.input } } : { text: b }));
    return { candidates: [{ content: { role: 'model', parts }, finishReason: 'STOP' }] };
  },
};
const envOf = (model) => ({ GEMINI_API_KEY: 'dummy', GOOGLE_GEMINI_BASE_URL: model.url });
const fileOf = (userId, filename = 'a.txt') => ({ appName: 'app', userId, sessionId: 's', filename });
const AWS_KEY = ['AKIA', 'Q3EGRWZ5N7TJ4XKD'].join('');

test("ADK's loop saves, lists and loads, and the model hears of a save that failed", async (t) => {
  const model = await startModel(t, gemini);
  Object.assign(process.env, envOf(model));
  const save = new adk.FunctionTool({
    name: 'save',
    description: 'Saves.',
    parameters: z.object({ name: z.string(), text: z.string() }),
    execute: async ({ name, text }, context) => ({ version: await context.saveArtifact(name, { text }) }),
  });
  const agent = new adk.LlmAgent({ name: 'a', model: 'gemini-flash-latest', tools: [save, adk.LOAD_ARTIFACTS] });
  async function converse(sessionId, ...steps) {
    const sessionService = new adk.InMemorySessionService();
    const artifactService = new LoamArtifactService({ loam });
    const runner = new adk.Runner({ appName: 'loop', agent, sessionService, artifactService });
    await sessionService.createSession({ appName: 'loop', userId: 'ada', sessionId });
    model.script(...steps, 'done');
    const deltas = [];
    const newMessage = { role: 'user', parts: [{ text: 'go' }] };
    for await (const event of runner.runAsync({ userId: 'ada', sessionId, newMessage })) {
      assert.equal(event.errorMessage, undefined);
      deltas.push(...Object.entries(event.actions.artifactDelta));
    }
    return { deltas, heard: JSON.stringify(model.requests.at(-1)) };
  }

  const first = await converse(
    'one',
    call('save', { name: 'draft.md', text: 'first' }),
    call('save', { name: 'draft.md', text: 'second' }),
    call('save', { name: 'user:taste.md', text: 'likes loam' }),
    call('save', { name: 'keys.txt', text: AWS_KEY }),
  );
  assert.equal(first.deltas.join(' '), 'draft.md,0 draft.md,1 user:taste.md,0');
  assert.match(first.heard, /"error":"[^"]*keys\.txt|"error":".*secret/);

  const second = await converse('two', call('load_artifacts', { artifact_names: ['user:taste.md'] }));
  assert.match(second.heard, /likes loam/);
  assert.doesNotMatch(second.heard, /draft\.md/);
});

/** Picks from lists, in an order that the seed fixes. */
function picker(seed) {
  let count = 0;
  return (items) => items[createHash('sha256').update(`${seed}/${count++}`).digest().readUInt32BE() % items.length];
}

const PARTS = [
  { text: 'plain é\n' },
  { text: '\ufeffmarked\0', thought: true },
  { text: 'half \ud800' },
  { text: '' },
  {},
  { inlineData: { mimeType: 'image/png', data: 'AP8Q', displayName: 'dot' } },
  { inlineData: { mimeType: 'not a type', data: '' } },
  { inlineData: { mimeType: 'text/plain; charset=utf-8', data: 'not base64!' } },
  { inlineData: { data: 'aGk=' }, text: 'both' },
  { fileData: { fileUri: 'gs://bucket/object', mimeType: 'video/mp4' } },
];
const METADATA = [undefined, {}, { a: { b: [1, null, 'c=d\n'] } }, { long: ' é😀'.repeat(400) }];
const FILENAMES = ['a.txt', 'dir/../b c%20\n', 'tenant:t', 'user:u.txt', 'user:', 'user:user:%/\t'];
const METHODS = [
  ...['saveArtifact', 'saveArtifact', 'saveArtifact', 'saveArtifact', 'loadArtifact', 'loadArtifact'],
  ...['deleteArtifact', 'listArtifactKeys', 'listVersions', 'listArtifactVersions', 'getArtifactVersion'],
];

/** The in-memory service gives the type of fileData alone. ADK's other services, like Loam's, give inlineData's too. */
function comparable(method, result) {
  if (!/ArtifactVersion/.test(method)) return result;
  return [result].flat().map((each) => each && { ...each, mimeType: each.mimeType === 'video/mp4' });
}

for (let seed = 1; seed <= (process.env.LOAM_SOAK ? 40 : 3); seed++) {
  test(`random calls have the results that ADK's in-memory service gives: seed ${seed}`, async () => {
    const pick = picker(seed);
    const services = [
      new LoamArtifactService({ loam: new Loam({ socket: loam.socket, tenant: `seed-${seed}` }) }),
      new adk.InMemoryArtifactService(),
    ];
    const users = ['auth0|é', ['', 'x'.repeat(300), 'line\nbreak'][seed % 3]];
    let last;
    for (let step = 0; step < 200; step++) {
      const method = pick(METHODS);
      const fresh = { appName: pick(['a', 'a/b']), userId: pick(users), filename: pick(FILENAMES) };
      // Mostly the same file again, so that histories grow long.
      last = { ...(pick([last, last, last, fresh]) ?? fresh), sessionId: pick(['s', 's', 's', 't', `new-${step}`]) };
      const request = {
        ...last,
        ...(method === 'saveArtifact'
          ? { artifact: pick(PARTS), customMetadata: pick(METADATA) }
          : { version: pick([undefined, undefined, 0, 1, 2, -1]) }),
      };
      const [got, want] = await Promise.allSettled(services.map((each) => each[method](request)));
      const context = `step ${step}: ${method} ${JSON.stringify(request).slice(0, 300)}: ${got.reason}`;
      assert.equal(got.status, want.status, context);
      assert.deepEqual(comparable(method, got.value), comparable(method, want.value), context);
    }
  });
}

test('numbers start again after a delete, and stay when an older version goes', async () => {
  const file = fileOf('numbers');
  const save = (text) => service.saveArtifact({ ...file, artifact: { text } });
  assert.deepEqual([await save('a'), await save('b')], [0, 1]);
  await service.deleteArtifact(file);
  assert.deepEqual([await save('c'), await save('d')], [0, 1]);
  await loam.call('remove-artifact', { sandbox: service.locate(file).sandbox, name: 'a.txt', version: 3 });
  assert.equal(await save('e'), 2);
  assert.deepEqual(await service.listVersions(file), [1, 2]);
  assert.deepEqual(await service.loadArtifact({ ...file, version: 1 }), { text: 'd' });
});

test("artifacts outlive their session's sandbox, which takes no more", async () => {
  const [own, shared] = [fileOf('outlive'), fileOf('outlive', 'user:b')];
  for (const file of [own, shared, shared]) await service.saveArtifact({ ...file, artifact: { text: file.filename } });
  await loam.call('remove', { ref: service.locate(own).sandbox });
  assert.deepEqual(await service.listArtifactKeys(own), ['a.txt', 'user:b']);
  assert.deepEqual(await service.loadArtifact(own), { text: 'a.txt' });
  assert.deepEqual(await service.listVersions({ ...shared, sessionId: 'new' }), [0, 1]);
  await assert.rejects(service.saveArtifact({ ...own, artifact: { text: 'more' } }), { code: 'not_found' });
  await service.deleteArtifact(own);
  assert.equal(await service.saveArtifact({ ...shared, artifact: { text: 'again' } }), 2);
});

test('savers that race each get a number of their own', async () => {
  const file = fileOf('race', 'user:shared');
  const save = (text) =>
    new LoamArtifactService({ loam }).saveArtifact({ ...file, sessionId: `s${text % 3}`, artifact: { text } });
  const versions = await Promise.all([...'012345678'].map(save));
  assert.equal(versions.toSorted().join(''), '012345678');
  for (const [i, version] of versions.entries()) {
    assert.deepEqual(await service.loadArtifact({ ...file, version }), { text: `${i}` });
  }
});

test("artifacts are Loam's own: with the file's bytes, in both directions, and erased with their user", async () => {
  const file = fileOf('ada@example.com', 'user:dot.png');
  await service.saveArtifact({ ...file, artifact: { inlineData: { mimeType: 'image/png', data: btoa('png') } } });
  const { sandbox, user } = service.locate(file);
  assert.equal(await daemon.cli('artifact', 'get', sandbox, 'user:app/dot.png'), 'png');
  assert.equal((await service.getArtifactVersion(file)).mimeType, 'image/png');

  await loam.call('save-artifact', { sandbox, name: 'other.bin', type: 'application/pdf', content: 'pdf' });
  assert.deepEqual(await service.loadArtifact({ ...file, filename: 'other.bin' }), {
    inlineData: { mimeType: 'application/pdf', data: btoa('pdf') },
  });

  assert.equal(user, 'ada@example.com');
  await daemon.cli('erase', '--user', user, '--yes');
  assert.equal(await service.loadArtifact(file), undefined);
  assert.deepEqual(await service.listArtifactKeys(file), []);
  await assert.rejects(daemon.cli('erase', '--user', user, '--dry-run'), { code: 3 }, 'a read brought the user back');
});

test('what cannot be saved or read is an error, and leaves no version', async () => {
  const file = fileOf('failures');
  const save = (more) => service.saveArtifact({ ...file, artifact: { text: 'a' }, ...more });
  await assert.rejects(save({ artifact: { text: AWS_KEY } }), { code: 'refused' });
  await assert.rejects(save({ customMetadata: { a: 'x'.repeat(17_000) } }), { code: 'usage', message: /at most/ });
  await assert.rejects(save({ filename: 'x'.repeat(1025) }), { code: 'usage', message: /artifact name/ });
  assert.deepEqual(await service.listArtifactKeys(file), []);

  const customMetadata = { a: '"'.repeat(8000) };
  assert.equal(await save({ customMetadata }), 0);
  assert.deepEqual(await service.getArtifactVersion(file), { version: 0, customMetadata });

  for (const method of new Set(METHODS)) {
    await assert.rejects(new LoamArtifactService()[method]({ ...file, artifact: PARTS[0] }), { code: 'unreachable' });
  }
});

test('the example runs', async (t) => {
  const model = await startModel(t, gemini);
  model.script(call('save', { name: 'user:haiku.txt', text: 'dark loam after rain' }), 'Saved.');
  assert.match(await runExample('adk.js', daemon, envOf(model)), /^dark loam after rain$/m);
});
