import assert from 'node:assert/strict';
import { cp, mkdir, readdir, readFile, symlink, writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { after, test } from 'node:test';
import { fileURLToPath } from 'node:url';

import { run, startDaemon } from './support/daemon.js';

const daemon = await startDaemon({ after });
const source = fileURLToPath(new URL('..', import.meta.url));
const modules = join(source, 'node_modules');
const project = join(daemon.dir, 'project');
const npm = (cwd, ...args) => run('npm', [...args, '--offline', '--no-audit', '--no-update-notifier'], { cwd });
const node = (...args) => run(process.execPath, args, { cwd: project, env: daemon.env });
const evaluate = async (script) => (await node('--input-type=module', '--eval', script)).stdout.trim();

// Packing builds afresh, which it must not do under the other tests.
const checkout = join(daemon.dir, 'checkout');
const copy = join(checkout, 'sdk/typescript');
await cp(source, copy, { recursive: true, filter: (path) => !/\/(node_modules|dist|generated)$/.test(path) });
for (const file of ['../../LICENSE', '../../docs/openapi.json']) await cp(join(source, file), join(copy, file));
await symlink(modules, join(copy, 'node_modules'));
await mkdir(project);
await writeFile(join(project, 'package.json'), '{ "type": "module" }');
await npm(checkout, 'pack', './sdk/typescript', '--pack-destination', project);
const tarball = (await readdir(project)).find((name) => name.endsWith('.tgz'));
await npm(checkout, 'install', '--prefix', project, join(project, tarball));

test('the tarball installs alone, with its licence and no sources or tests', async () => {
  assert.deepEqual(await readdir(join(project, 'node_modules')), ['.package-lock.json', '@loamfs']);
  const files = await readdir(join(project, 'node_modules/@loamfs/loam'));
  assert.deepEqual(files, ['LICENSE', 'README.md', 'dist', 'package.json']);
  for (const page of ['README.md', '../../docs/frameworks.md']) {
    assert.ok((await readFile(join(source, page), 'utf8')).includes(tarball), `${page} names another tarball`);
  }
});

test("the README's program compiles strictly and works, and a wrong call does not compile", async () => {
  const [, program] = /```js\n([^]*?)```/.exec(await readFile(join(source, 'README.md'), 'utf8'));
  const wrong = `
    export async function wrong() {
      // @ts-expect-error: ref is required.
      await loam.call('snapshot', { name: 'v1' });
      // @ts-expect-error: the reply has no such field.
      return (await loam.call('status', {})).nothing;
    }`;
  await writeFile(join(project, 'main.ts'), program + wrong);
  const flags = ['--strict', '--module', 'nodenext', '--types', 'node', '--typeRoots', join(modules, '@types')];
  await node(join(modules, 'typescript/bin/tsc'), ...flags, 'main.ts').catch(({ stdout }) => assert.fail(stdout));
  assert.equal((await node('main.js')).stdout, 'first\n');
});

test('beside its frameworks, each entry point loads and exports only what is documented', async () => {
  const { peerDependencies, exports } = JSON.parse(await readFile(join(source, 'package.json'), 'utf8'));
  for (const peer of Object.keys(peerDependencies)) {
    await mkdir(dirname(join(project, 'node_modules', peer)), { recursive: true });
    await symlink(join(modules, peer), join(project, 'node_modules', peer));
  }
  const exported = await evaluate(`
    for (const entry of ${JSON.stringify(Object.keys(exports))}) {
      console.log(entry, ...Object.keys(await import('@loamfs/loam' + entry.slice(1))));
    }`);
  assert.deepEqual(exported.split('\n'), [
    '. Loam LoamError',
    './adk LoamArtifactService',
    './claude LoamAgent LoamSessionStore',
    './deepagents LoamBackend',
    './openai LoamSandboxClient',
  ]);
});

test('the lock file names no registry', async () => {
  assert.doesNotMatch(await readFile(join(source, 'package-lock.json'), 'utf8'), /"resolved":/);
});
