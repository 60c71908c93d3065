import assert from 'node:assert/strict'
import { test } from 'node:test'
import { BACKENDS } from './backends.mjs'
import * as trouble from './ingredients.mjs'
import { judge, PROMISED } from './judge.mjs'
import { runPlan } from './run.mjs'

const [KiB, MiB] = [1024, 1024 * 1024]
// The trouble lasts until every healthy request is served or has waited this long, so a slow machine passes and a jam does not.
const PATIENCE_SECONDS = 10
const GENEROUS = { ...PROMISED, startingMs: PATIENCE_SECONDS * 1000, settledMs: PATIENCE_SECONDS * 1000, stallMs: Infinity }

// Sized for a debug build: enough calls to fill the window and enough bytes to pass the memory limit, at little CPU.
const ROUND = {
  seconds: 7,
  parts: [
    [trouble.hang, { hosts: 300, urls: 4, over: 2 }],
    [trouble.drip, { hosts: 1, urls: 4, sent: 100 * KiB, declared: 8 * MiB }],
    [trouble.failOneUser, { perSecond: 50, seconds: 6, status: 500 }],
    [trouble.throttleOneUser, { urls: 200, seconds: 8 }],
    [trouble.redirect, { urls: 300, seconds: 3 }],
    [trouble.tinyRows, { urls: 1 }],
    [trouble.stalledUploads, { callers: 100, over: 2 }],
    [trouble.stalledReaders, { callers: 4, over: 2 }],
  ],
}

for (const name of ['embedded', 'rabbit']) {
  test(`in a storm, healthy requests are served, memory is bounded, all are hinted and no call is repeated: ${name}`, async (t) => {
    const { figures, broken } = judge(await runPlan(t, BACKENDS[name], ROUND, { patience: PATIENCE_SECONDS }), GENEROUS)
    t.diagnostic(figures)
    assert.deepEqual(broken, [])
  })
}
