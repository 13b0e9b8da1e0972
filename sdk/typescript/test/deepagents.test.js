import assert from 'node:assert/strict';
import { randomUUID } from 'node:crypto';
import { after, test } from 'node:test';

import { ChatOpenAI } from '@langchain/openai';
import { LoamBackend } from '@loamfs/loam/deepagents';
import { createDeepAgent, createSummarizationMiddleware } from 'deepagents';

import { startDaemon } from './support/daemon.js';
import { runExample } from './support/example.js';
import { makeImage } from './support/image.js';
import { call, startModel } from './support/model.js';

const policy = `
[[route]]
path = "/outputs"
quota = "4KiB"
`;
const daemon = await startDaemon({ after }, { policy });
const { loam, cli } = daemon;

const chatCompletions = {
  path: /^\/chat\/completions$/,
  aside: ({ tools }) => !tools, // A request for a summary.
  reply([block]) {
    const tool = block.name && { name: block.name, arguments: JSON.stringify(block.input) };
    const said = tool ? { tool_calls: [{ id: block.id, type: 'function', function: tool }] } : { content: block };
    const choice = { index: 0, message: { role: 'assistant', ...said }, finish_reason: tool ? 'tool_calls' : 'stop' };
    return { id: randomUUID(), object: 'chat.completion', model: 'scripted', choices: [choice] };
  },
};

async function open(t, sandbox, options = {}) {
  const backend = await LoamBackend.open({ loam, sandbox, user: sandbox, ...options });
  t.after(() => backend.close());
  return backend;
}

function modelAt({ url }) {
  return new ChatOpenAI({ model: 'scripted', apiKey: 'dummy', maxRetries: 0, configuration: { baseURL: url } });
}

/** Runs the framework's loop to the end of a script, and returns what the model received. */
async function converse(t, backend, steps, settings = {}) {
  const chat = await startModel(t, chatCompletions);
  chat.script(...steps, 'done');
  const agent = createDeepAgent({ model: modelAt(chat), backend, ...settings });
  const { messages } = await agent.invoke({ messages: [{ role: 'user', content: 'begin' }] });
  assert.equal(messages.at(-1).text, 'done');
  return chat.requests.map(({ messages }) => messages);
}

/** Has the model make each call, and checks what it is told. */
async function expectResults(t, backend, calls) {
  const steps = calls.map(([name, input], i) => ({ id: `call_${i}`, name, input }));
  const [, ...requests] = await converse(t, backend, steps);
  for (const [i, [, , expected]] of calls.entries()) {
    const { content } = requests[i].at(-1);
    assert.match(typeof content === 'string' ? content : content[0].text, expected);
  }
}

test('file tools and execute see the same files, on one mount', async (t) => {
  const backend = await open(t, 'same');
  const file_path = '/workspace/src/a.txt';
  await expectResults(t, backend, [
    ['ls', {}, /\/memories\/ \(directory\)[^]*\/workspace\/ \(directory\)/],
    ['execute', { command: 'cat src/a.txt' }, /No such file[^]*exit code 1/],
    ['write_file', { file_path, content: 'één\ntwo\n' }, /^Successfully/],
    ['execute', { command: 'cat src/a.txt && echo three >>src/a.txt' }, /^één\ntwo\n[^]*exit code 0/],
    ['read_file', { file_path, offset: 1, limit: 1 }, /^@@ lines 2-2 of 3 \| next offset 2 @@\ntwo$/],
    ['edit_file', { file_path, old_string: 't', new_string: '$&', replace_all: true }, /replaced 2 /],
    ['execute', { command: 'cp src/a.txt /memories/AGENTS.md; ln -s src link; touch empty' }, /exit code 0/],
    ['read_file', { file_path: '/memories/AGENTS.md' }, /@@\néén\n\$&wo\n\$&hree$/],
    ['read_file', { file_path: 'empty' }, /^System reminder: File exists but has empty contents$/],
    ['ls', { path: '/workspace' }, /\/workspace\/link\/ \(directory\)/],
    ['grep', { pattern: '$&w' }, /^\/memories\/AGENTS.md:\n {2}2: \$&wo\n\/workspace\/src\/a.txt:\n {2}2: \$&wo$/],
    ['grep', { pattern: '$&', glob: '*.txt', max_count: 1 }, /^\/workspace\/src\/a.txt:[^]*stopped early/],
    ['glob', { pattern: '**/*.{md,txt}' }, /^\/memories\/AGENTS.md\n\/workspace\/src\/a.txt$/],
    ['glob', { pattern: 'src/*' }, /^\/workspace\/src\/a.txt$/],
    ['glob', { pattern: '/src/*', path: '/workspace' }, /^\/workspace\/src\/a.txt$/],
    ['glob', { pattern: '/workspace/src/*', path: '/workspace' }, /^\/workspace\/src\/a.txt$/],
    ['delete', { file_path: '/workspace/src' }, /^Deleted/],
    ['execute', { command: 'ls' }, /^empty\nlink\n\n/],
  ]);
  assert.deepEqual(await loam.call('log', { ref: 'same' }), [], 'an unmount would have left a snapshot');
  await backend.close();
  assert.deepEqual(await daemon.mounted(), []);

  const next = await open(t, 'next', { user: 'same' });
  const requests = await converse(t, next, [], { memory: ['/memories/absent.md', '/memories/AGENTS.md'] });
  assert.match(JSON.stringify(requests[0][0]), /<agent_memory>.*één/);
});

test('the model is told of each failure, and the run goes on', async (t) => {
  const backend = await open(t, 'failing');
  await backend.write('/workspace/f', 'a a');
  await expectResults(t, backend, [
    ['write_file', { file_path: '/etc/loam-test', content: 'x' }, /is in no route/],
    ['write_file', { file_path: '/secrets/key', content: 'x' }, /secret route/],
    ['write_file', { file_path: '/outputs/large', content: 'x'.repeat(5000) }, /quota/],
    ['write_file', { file_path: '/workspace/\ud800', content: 'x' }, /not valid Unicode/],
    ['read_file', { file_path: '/outputs/large' }, /^Error: no file/],
    ['read_file', { file_path: '/workspace/f', offset: 1 }, /^Error: the offset 1 is past the end/],
    ['edit_file', { file_path: '/workspace/f', old_string: 'a', new_string: 'b' }, /2 times/],
    ['ls', { path: '/workspace/f' }, /not a directory/],
    ['glob', { pattern: '[' }, /invalid glob/],
    ['delete', { file_path: '/workspace' }, /is a route/],
    ['execute', { command: 'echo \0' }, /^Error: .*NUL[^]*exit code 1/],
    ['execute', { command: 'truncate -s 1T huge' }, /exit code 0/],
    ['read_file', { file_path: '/workspace/huge' }, /over 64 MiB/],
  ]);
  const hasty = await open(t, 'failing', { timeoutMs: 100 });
  await expectResults(t, hasty, [['execute', { command: 'sleep 600' }, /timed out[^]*exit code 124/]]);
});

test('a write that finds no daemon is reported', async (t) => {
  const own = await startDaemon(t);
  const backend = await LoamBackend.open({ loam: own.loam, sandbox: 'orphan' });
  await own.stop();
  await expectResults(t, backend, [
    ['write_file', { file_path: '/workspace/f', content: 'x' }, /no daemon/],
    ['execute', { command: 'true' }, /^Error: [^]*exit code 1/],
  ]);
  await assert.rejects(backend.uploadFiles([['/workspace/f', Buffer.of(1)]]), { code: 'unreachable' });
  await assert.rejects(backend.downloadFiles(['/memories/AGENTS.md']), { code: 'unreachable' });
  await assert.rejects(backend.close(), { code: 'unreachable' });
});

test('offloaded results are kept, in a sandbox that was made elsewhere too', async (t) => {
  await cli('create', 'older', '--user', 'older');
  const file_path = '/large_tool_results/call_0.txt';
  for (const [sandbox, stored] of [
    ['newer', file_path],
    ['older', `/workspace/.deepagents${file_path}`],
  ]) {
    const backend = await open(t, sandbox, { manifest: { env: { LAST: '30000' } } });
    await expectResults(t, backend, [
      ['execute', { command: 'seq ${LAST:-30001}' }, /saved in the filesystem at this path: \/large_tool_results/],
      ['grep', { pattern: '23456', path: '/large_tool_results' }, new RegExp(`^${stored}:\n {2}23456: `)],
      ['execute', { command: `grep -c ^[0-9] ${stored}` }, sandbox === 'newer' ? /^30000\n/ : /^30001\n/],
    ]);
    await backend.close();
    await cli('fork', sandbox, `${sandbox}-fork`);
    const fork = await open(t, `${sandbox}-fork`, { user: sandbox });
    await expectResults(t, fork, [['read_file', { file_path, offset: 14999, limit: 1 }, /@@\n15000$/]]);
  }
  const snapshot = await open(t, 'newer@latest', { user: 'newer' });
  assert.equal((await snapshot.read(file_path, 0, 1)).content, '1\n');
  assert.match((await snapshot.write('/workspace/f', '')).error, /snapshot cannot change/);
});

test('summarised messages are kept, and never written over', async (t) => {
  const backend = await open(t, 'summaries');
  const echo = (word) => call('execute', { command: `echo ${word}` });
  const limits = { trigger: { type: 'messages', value: 4 }, keep: { type: 'messages', value: 2 } };
  const middleware = [createSummarizationMiddleware({ backend, ...limits })];
  await converse(t, backend, ['alpha', 'beta', 'gamma', 'delta'].map(echo), { middleware });

  const [{ path }] = (await backend.ls('/conversation_history')).files;
  assert.match((await backend.write(path, 'only the newest')).error, /exists already/);
  assert.match(await cli('cat', `summaries:${path}`), /Summarized[^]*alpha[^]*Summarized[^]*beta/);
});

test('bytes pass unchanged, and transfers fail one by one', async (t) => {
  const backend = await open(t, 'bytes');
  const bytes = Buffer.from([0x89, 0x50, 0, 0xff, 0x0a]);
  await backend.write('/workspace/a.PNG', bytes.toString('base64'));
  assert.deepEqual(await backend.read('/workspace/a.PNG'), { content: bytes, mimeType: 'image/png' });
  await backend.write('/workspace/a.pdf', '%PDF-1.4 as text');
  assert.equal((await backend.readRaw('/workspace/a.pdf')).data.content.toString(), '%PDF-1.4 as text');

  const paths = ['/workspace', '/secrets/a', '/workspace/\0', '/workspace/dir/raw'];
  const uploads = await backend.uploadFiles(paths.map((path) => [path, bytes]));
  const downloads = await backend.downloadFiles([...paths, '/workspace/absent']);
  const errors = (responses) => responses.map(({ error }) => error);
  assert.deepEqual(errors(uploads), ['is_directory', 'permission_denied', 'invalid_path', null]);
  assert.deepEqual(errors(downloads), [...errors(uploads), 'file_not_found']);
  assert.deepEqual(downloads[3].content, bytes);
});

test('with an image, commands run in a container on the same files', async (t) => {
  const backend = await open(t, 'contained', { image: await makeImage(t) });
  await expectResults(t, backend, [
    ['write_file', { file_path: '/workspace/f', content: 'outside\n' }, /^Successfully/],
    ['execute', { command: 'ls /in-image /large_tool_results | cat f - >/memories/seen' }, /exit code 0/],
    ['read_file', { file_path: '/memories/seen' }, /@@\noutside\n\/in-image/],
  ]);
});

test('the example', async (t) => {
  const { url, script } = await startModel(t, chatCompletions);
  script(
    call('write_file', { file_path: '/workspace/primes.sh', content: 'echo 2 3 5 7 11' }),
    call('execute', { command: 'sh primes.sh >/outputs/primes.txt' }),
    'Saved.',
  );
  const printed = await runExample('deepagents.js', daemon, { OPENAI_BASE_URL: url, OPENAI_API_KEY: 'dummy' });
  assert.equal(printed, 'Saved.\npublished primes.txt, version 1\n');
  assert.equal(await cli('artifact', 'get', 'research', 'primes.txt'), '2 3 5 7 11\n');
});
