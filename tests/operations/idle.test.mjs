import assert from 'node:assert/strict'
import fs from 'node:fs'
import { describe, test } from 'node:test'
import { setTimeout as sleep } from 'node:timers/promises'
import { deployment } from '../support/deployment.mjs'
import { connect } from '../support/sockets.mjs'
import { assertServes } from './support.mjs'

const WINDOW_SECONDS = 10
// The heartbeats of two AMQP connections take about 5. Load can take a core from a process, but does not wake it.
const MOST_WAKE_UPS_A_SECOND = 12
// Only to catch a loop that never sleeps, since a loaded machine makes the same work take more CPU time.
const MOST_PERCENT_OF_A_CORE = 1

/** Each thread's figures so far, by its id. */
function threadsOf({ pid }) {
  const threads = new Map()
  for (const id of fs.readdirSync(`/proc/${pid}/task`)) {
    const read = (file, pattern) => Number(fs.readFileSync(`/proc/${pid}/task/${id}/${file}`, 'utf8').match(pattern)[1])
    try {
      threads.set(id, { wakeUps: read('status', /^voluntary_ctxt_switches:\s+(\d+)/m), cpuSeconds: read('schedstat', /^(\d+)/) / 1e9 })
    } catch (error) {
      // A spare thread may end at any time.
      if (!['ENOENT', 'ESRCH'].includes(error.code)) throw error
    }
  }
  return threads
}

async function measure(child) {
  const [began, before] = [performance.now(), threadsOf(child)]
  await sleep(WINDOW_SECONDS * 1000)
  const [after, seconds] = [threadsOf(child), (performance.now() - began) / 1000]
  const rate = (figure) => [...after].reduce((sum, [id, now]) => sum + now[figure] - (before.get(id)?.[figure] ?? 0), 0) / seconds
  return { name: child.name, wakeUps: rate('wakeUps'), percent: rate('cpuSeconds') * 100 }
}

describe('once their work is done, a worker and a gateway with a socket open wake only for heartbeats', { concurrency: true }, () => {
  for (const backend of ['rabbit', 'redis', 'file']) {
    test(`on ${backend}`, async (t) => {
      const site = await deployment(t, { backend, gateways: 1 })
      await (await connect(t, site.gateways[0])).subscribe('page')
      await assertServes(t, site)

      for (const { name, wakeUps, percent } of await Promise.all(site.processes.map(measure))) {
        const figures = `${name}: ${wakeUps.toFixed(1)} wake-ups a second, ${percent.toFixed(3)}% of a core`
        t.diagnostic(figures)
        assert.ok((wakeUps > 0 || backend === 'file') && wakeUps < MOST_WAKE_UPS_A_SECOND && percent < MOST_PERCENT_OF_A_CORE, figures)
      }
    })
  }
})
