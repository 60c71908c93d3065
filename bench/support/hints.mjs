// Which channels have been hinted, and waiting for the rest.
import { setTimeout as sleep } from 'node:timers/promises'

// Longer than any workload's service takes to answer.
const SILENCE_MS = 9000

/** Waits until `count()` reaches `total`, has stopped rising, or `seconds` have passed. */
export async function settle(count, total, seconds) {
  const began = performance.now()
  let [seen, changed] = [0, began]
  while (count() < total && performance.now() - began < seconds * 1000) {
    if (count() > seen) [seen, changed] = [count(), performance.now()]
    if (seen && performance.now() - changed > SILENCE_MS) return
    await sleep(20)
  }
}

/** Channels are named GROUP-NUMBER, so that the load around the measured requests is counted apart. */
export class Hints {
  #groups = new Map()

  note(channel) {
    const hinted = this.of(channel.slice(0, channel.indexOf('-')))
    if (!hinted.has(channel)) hinted.set(channel, performance.now())
  }

  /** When each channel of a group was first hinted. */
  of(group) {
    if (!this.#groups.has(group)) this.#groups.set(group, new Map())
    return this.#groups.get(group)
  }

  settle(group, total, seconds) {
    return settle(() => this.of(group).size, total, seconds)
  }
}
