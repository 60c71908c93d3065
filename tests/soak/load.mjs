// The app's side: persistent requests at a steady rate, each published until the queue confirms it.
import { setTimeout as sleep } from 'node:timers/promises'
import { until } from '../support/wait.mjs'

const MOST_UNCONFIRMED = 2000
const PAGE_EVERY = 10
// Longer than any run's backlog, so that no request ends as too late and no record expires.
const PATIENT = { timeout: 3600, ttl: 3600 }

/** Resolves once all `requests` are confirmed. */
export async function sendLoad({ fleet, ledger, requests, rate, nextUrl, watch }) {
  const began = performance.now()
  let unconfirmed = 0

  async function publish(entry) {
    unconfirmed++
    await until('the queue to confirm a request', async () => {
      entry.publishes++
      const record = await fleet.backend.publish(fleet, entry)
      if (record) ledger.noteAnsweredAtOnce(entry, record)
      return true
    }, 300)
    entry.confirmed = true
    unconfirmed--
  }

  for (let number = 0; number < requests; number++) {
    const early = began + (number * 1000) / rate - performance.now()
    if (early > 0) await sleep(Math.max(early, 10))
    if (unconfirmed >= MOST_UNCONFIRMED) await until('the queue to take requests', () => unconfirmed < MOST_UNCONFIRMED, 300)
    const entry = ledger.add({ url: nextUrl(), channel: `cache-soak-${number}`, ...PATIENT })
    if (number % PAGE_EVERY === 0) watch(entry)
    publish(entry)
  }
  await until('the queue to confirm the last requests', () => unconfirmed === 0, 300)
}
