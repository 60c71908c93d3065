// A `poll` function that remembers its calls.
import assert from 'node:assert/strict'
import { until } from '../support/wait.mjs'

/** `answer(number)` gives the result of each poll, numbered from 1. */
export function recorder(answer = () => true) {
  const reasons = []
  return {
    reasons,
    poll: (reason) => answer(reasons.push(reason)),
    /** Waits for as many polls as `expected` has, and asserts that these were all the reasons. */
    async saw(...expected) {
      await until(() => `polls for ${expected}, having seen [${reasons}]`, () => reasons.length >= expected.length)
      assert.deepEqual(reasons, expected)
    },
  }
}
