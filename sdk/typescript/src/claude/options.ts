import { posix } from 'node:path';

import type { Options } from '@anthropic-ai/claude-agent-sdk';

import { LoamError } from '../error.js';
import type { Sandbox } from '../sandbox.js';

const WORKSPACE = '/workspace';
const MEMORIES = '/memories';

/** The SDK's name for the project in /workspace. Sessions stay under it whatever their working directory. */
const PROJECT = '-workspace';

/** What Claude Code gets of this process's variables, unless the query has `env`. */
const INHERITED = /^(ANTHROPIC_\w+|CLAUDE_CODE_\w+|DISABLE_\w+|DO_NOT_TRACK|(HTTPS?|NO)_PROXY|(https?|no)_proxy)$/;

const TAKEN = ['sessionStore', 'sessionStoreFlush', 'spawnClaudeCodeProcess'] as const;

/** Refuses what would keep a query from being saved. */
export function checkOptions({ mount }: Sandbox, options: Options): void {
  const taken = TAKEN.find((name) => options[name] !== undefined);
  if (taken) throw new LoamError('usage', `Loam sets the option ${taken} itself; leave it out`);
  if (typeof options.settings === 'string') {
    throw new LoamError('usage', 'Loam adds to the option settings; give it as an object');
  }
  if (mount.snapshot) throw new LoamError('usage', 'a snapshot cannot keep a conversation; open a fork of it');
}

/**
 * Points a query at the sandbox's routes. `config` is a new directory: in one that had a transcript,
 * Claude Code would resume from that whenever a restore had removed the session from the store.
 */
export function placeOptions({ mount, defaults }: Sandbox, options: Options, config: string): Options {
  const writable = (mount.routes ?? []).filter((route) => !route.read_only).map(({ path }) => path);
  const hasMemories = mount.routes?.some(({ path }) => path === MEMORIES);
  const inherited = Object.entries(process.env).filter(([name]) => INHERITED.test(name));
  return {
    settingsDelivery: 'initialize',
    ...options,
    cwd: posix.resolve(WORKSPACE, options.cwd ?? ''),
    additionalDirectories: [...writable.filter((path) => path !== '/'), ...(options.additionalDirectories ?? [])],
    settings: {
      // The default place is in `config`, where memories would be lost.
      ...(hasMemories ? { autoMemoryDirectory: MEMORIES } : { autoMemoryEnabled: false }),
      ...(options.settings as object | undefined),
    },
    env: {
      ...(options.env ?? Object.fromEntries(inherited)),
      ...defaults.env,
      CLAUDE_CONFIG_DIR: config,
      CLAUDE_CODE_PROJECT_DIR_NAME: PROJECT,
    },
  };
}
