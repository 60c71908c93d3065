import assert from 'node:assert/strict'
import { describe, test } from 'node:test'
import { deployment } from '../support/deployment.mjs'
import { slowly, webService } from '../support/service.mjs'
import { times } from '../support/wait.mjs'

describe('the limit on open files', { concurrency: true }, () => {
  test('a low one caps concurrency, and a burst over many hosts still fails no fetch', async (t) => {
    const limit = 256
    const services = await Promise.all(times(20, () => webService(t, () => slowly(0.3, 'ok'))))
    const site = await deployment(t, { workers: 0 })
    const worker = await site.start('worker', { wrapper: ['prlimit', `--nofile=${limit}`] })
    // Host after host, so that connections kept for the first compete with those needed for the last.
    const requests = services.flatMap((service) => times(50, (number) => ({ url: service.url(`/${number}`) })))

    await site.hinted(await site.publish(requests), 60)

    assert.ok((await worker.metric('sidefetch_concurrency')) < limit)
    assert.match(worker.log, /SIDEFETCH_CONCURRENCY is lowered/)
    assert.equal(await worker.metric('sidefetch_failures_total'), 0)
    assert.equal(await worker.metric('sidefetch_retries_total'), 0)
    assert.equal(services.flatMap((service) => service.calls).length, requests.length)
  })

  test('a low soft limit is raised, and caps nothing', async (t) => {
    const site = await deployment(t, { workers: 0 })

    const worker = await site.start('worker', { wrapper: ['prlimit', '--nofile=256:4096'] })

    assert.equal(await worker.metric('sidefetch_concurrency'), 1000)
    assert.doesNotMatch(worker.log, /lowered/)
  })
})
