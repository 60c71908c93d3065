import assert from 'node:assert/strict'
import { describe, test } from 'node:test'
import { deployment } from '../support/deployment.mjs'
import { proxy } from '../support/proxy.mjs'
import { sharedAmqpUrl } from '../support/rabbitmq.mjs'
import { gate, webService } from '../support/service.mjs'
import { until } from '../support/wait.mjs'
import { assertServes } from './support.mjs'

async function assertAliveButUnready(processes, reason) {
  for (const child of processes) {
    await child.until(`${child.name} to say ${reason}`, async () => {
      const response = await fetch(`${child.url}/readyz`)
      return reason.test(await response.text()) && response.status === 503
    })
    assert.equal(await child.status('/healthz'), 200)
  }
}

async function assertRecovers(t, site) {
  await Promise.all(site.processes.map((child) => child.ready()))
  await until('a request to be served', () => assertServes(t, site).then(() => true))
}

describe('/healthz and /readyz', { concurrency: true }, () => {
  test('without memcached a process is alive but not ready, says why, and recovers', async (t) => {
    const site = await deployment(t, { gateways: 1 })

    await site.memcached.stop()
    await assertAliveButUnready(site.processes, /memcached/)

    await site.memcached.start()
    await assertRecovers(t, site)
  })

  test('without RabbitMQ a process is alive but not ready, says why, and recovers', async (t) => {
    const url = new URL(await sharedAmqpUrl())
    const link = await proxy(url.port)
    t.after(link.cut)
    url.port = link.port
    const site = await deployment(t, { gateways: 1, env: { AMQP_URL: url.href } })

    link.stall()
    link.cut()
    await assertAliveButUnready(site.processes, /RabbitMQ/)
    for (const child of site.processes) assert.equal(await child.metric('sidefetch_requests_total'), 0, 'metrics are still served')

    link.resume()
    await assertRecovers(t, site)
  })

  test('a worker that is finishing its fetches after SIGTERM is alive but not ready', async (t) => {
    const answer = gate()
    const [service, site] = [await webService(t, () => answer), await deployment(t)]
    const [worker] = site.workers
    const channels = await site.publish({ url: service.url() })
    await until('the fetch to start', () => service.active === 1)

    worker.signal('SIGTERM')
    await assertAliveButUnready([worker], /stopping/)

    answer.open('done')
    await site.hinted(channels)
    assert.equal(await worker.exited, 0)
  })
})
