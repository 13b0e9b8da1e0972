import assert from 'node:assert/strict';
import { readFile } from 'node:fs/promises';
import { fileURLToPath } from 'node:url';

import { run } from './daemon.js';

/** Runs a file of examples/ against a daemon, and returns what it printed. */
export async function runExample(name, daemon, env = {}) {
  const path = fileURLToPath(new URL(`../../examples/${name}`, import.meta.url));
  assert.ok((await readFile(path, 'utf8')).trimEnd().split('\n').length < 40, `${name} should have under 40 lines`);
  return (await run(process.execPath, [path], { cwd: daemon.dir, env: { ...daemon.env, ...env } })).stdout;
}
