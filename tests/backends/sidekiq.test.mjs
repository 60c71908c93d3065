import assert from 'node:assert/strict'
import { randomBytes } from 'node:crypto'
import { test } from 'node:test'
import { deployment } from '../support/deployment.mjs'
import { start } from '../support/processes.mjs'
import { webService } from '../support/service.mjs'
import { times, until } from '../support/wait.mjs'
import { MiB, outageLines, redisFor } from './support.mjs'

// TEST_STORE_MIB=128 gives the default size, and 1 GiB of answers.
const STORE = Number(process.env.TEST_STORE_MIB ?? 16) * MiB
const SIZES = [2000, 20_000, 70_000, 300_000]
const JOBS = STORE / 8192

test('beside Sidekiq, answers of eight times the store leave Redis under twice its size, and every job runs', async (t) => {
  const server = await redisFor(t, '--maxmemory', 2 * STORE, '--maxmemory-policy', 'noeviction')
  const bodies = SIZES.map((size) => randomBytes(size))
  const service = await webService(t, ({ number }) => bodies[number % bodies.length])
  const site = await deployment(t, { backend: 'redis', env: { SIDEFETCH_REDIS_URL: server.url, SIDEFETCH_STORE_SIZE: `${STORE}B` } })
  const sidekiq = start(['sidekiq', '-c', 2, '-r', `${import.meta.dirname}/sidekiq_jobs.rb`], { env: { ...process.env, REDIS_URL: server.url, JOBS } })
  t.after(() => sidekiq.kill())
  const jobsRun = async () => Number(await server.command('GET', 'jobs-run'))
  await sidekiq.until('the first job', jobsRun, 60)

  const count = Math.ceil((8 * STORE * SIZES.length) / SIZES.reduce((sum, size) => sum + size))
  const requests = times(count, (number) => ({ url: service.url(`/${number}`), ttl: 3600 }))
  for (let first = 0; first < count; first += 200) await site.hinted(await site.publish(requests.slice(first, first + 200)), 60)
  await until('every job', async () => (await jobsRun()) === JOBS, 120)

  const peak = await server.info('used_memory_peak')
  t.diagnostic(`${count} answers, ${JOBS} jobs, a store of ${STORE / MiB} MiB, and Redis at ${(peak / MiB).toFixed(1)} MiB at most`)
  assert.ok(peak < 2 * STORE)
  assert.deepEqual([await site.workers[0].metric('sidefetch_failures_total'), outageLines(site, 'Redis')], [0, []])
  assert.deepEqual([await site.record(requests[0]), (await site.record(requests.at(-1))).state], [null, 'ready'])
  assert.doesNotMatch(sidekiq.log, /OOM/)
})
