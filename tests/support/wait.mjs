// Waiting on conditions, and pacing a load.
import { setTimeout as sleep } from 'node:timers/promises'

/** Resolves to the first truthy value of `probe`, which may throw meanwhile. Rejects after `seconds`. */
export async function until(what, probe, seconds = 30) {
  const deadline = performance.now() + seconds * 1000
  for (let pause = 10; ; pause = Math.min(pause * 1.5, 100)) {
    // Read before probing, so that a stalled test process always gets one more look.
    const late = performance.now() > deadline
    let cause
    try {
      const value = await probe()
      if (value) return value
    } catch (error) {
      cause = error
    }
    if (late) throw new Error(`waited ${seconds} s for ${typeof what === 'function' ? what() : what}`, cause && { cause })
    await sleep(pause)
  }
}

/** Calls `step(item)` for every item, evenly over `seconds`, and resolves to the results. A slow step delays no other. */
export async function pace(items, seconds, step) {
  let began = performance.now()
  const results = []
  for (const [index, item] of items.entries()) {
    const early = began + (index * seconds * 1000) / items.length - performance.now()
    if (early > 0) await sleep(early)
    // Catching up after this process has stalled would turn an even load into a burst.
    if (early < -200) began -= early
    const result = Promise.resolve(step(item))
    result.catch(() => {}) // Reported by Promise.all below.
    results.push(result)
  }
  return Promise.all(results)
}

/** `[make(0), …, make(count - 1)]`. */
export function times(count, make) {
  return Array.from({ length: count }, (_, index) => make(index))
}
