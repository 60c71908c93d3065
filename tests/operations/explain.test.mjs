import assert from 'node:assert/strict'
import { describe, test } from 'node:test'
import { deployment } from '../support/deployment.mjs'
import { recordKey } from '../support/records.mjs'
import { gate, webService } from '../support/service.mjs'
import { until } from '../support/wait.mjs'

/** The lines of `sidefetch explain ...args`, by their labels. */
async function explain(site, ...args) {
  const { code, stdout, log } = await site.cli(['explain', ...args])
  assert.equal(code, 0, log)
  return Object.fromEntries(stdout.trimEnd().split('\n').map((line) => [line.slice(0, 11).trim(), line.slice(11)]))
}

describe('explain', { concurrency: true }, () => {
  test('it follows a request from the queue, through its worker, to its record, and fetches nothing itself', async (t) => {
    const answer = gate()
    const [service, site] = [await webService(t, () => answer), await deployment(t, { workers: 0, gateways: 1 })]
    const request = { url: service.url('/rates') }

    const channels = await site.publish(request)
    assert.deepEqual(await explain(site, request.url), {
      key: recordKey(site.namespace, request),
      record: 'none',
      fetching: 'nobody',
      'a caller': 'gets pending, until a fetch ends',
      backlog: '1 queued, 0 parked',
    })

    const worker = await site.start('worker')
    await until('the fetch to start', () => service.active === 1)
    assert.match((await explain(site, request.url)).fetching, new RegExp(`^worker .+:${worker.pid}:`))

    answer.open('12345')
    await site.hinted(channels)
    const done = await explain(site, request.url)
    assert.deepEqual([done.record, done.body, done['a caller']], ['ready, status 200', '5 bytes stored', 'gets this record'])
    assert.match(done.age, /fresh for another/)
    assert.equal(await worker.metric('sidefetch_requests_total'), 1)
  })

  test('it gives the cause of a failure, and the pause that the service asked for', async (t) => {
    const service = await webService(t, () => ({ status: 429, headers: { 'retry-after': '600' } }))
    const site = await deployment(t)
    await site.fetch({ url: service.url() })

    const lines = await explain(site, service.url())

    assert.match(lines.record, /^failed \(rate_limited\): .*429/)
    assert.match(lines.paused, /for another (9|10)m/)
  })

  test('it shows the last error beside a good answer that was kept', async (t) => {
    const service = await webService(t, (call) => (call.number === 1 ? 'good' : { status: 500 }))
    const site = await deployment(t)
    const { fetched_at: fetchedAt } = await site.fetch({ url: service.url() })
    await site.fetch({ url: service.url(), ttl: 0, asked_at: fetchedAt + 1 })

    const lines = await explain(site, service.url())

    assert.equal(lines.record, 'ready, status 200')
    assert.match(lines['last error'], /ago \(http_status\): .*500/)
  })

  test('flags and a whole request as JSON give the key that an app would use, and no header is printed', async (t) => {
    const [service, site] = [await webService(t), await deployment(t, { workers: 0 })]
    const request = { url: service.url(), method: 'POST', idempotent: true, body: '{}', credential: 'maps', headers: { 'x-token': 'canary' } }

    for (const args of [[JSON.stringify(request)], [request.url, '-d', '{}', '--credential', 'maps', '-H', 'X-Token: canary']]) {
      const lines = await explain(site, ...args)
      assert.equal(lines.key, recordKey(site.namespace, request))
      assert.doesNotMatch(JSON.stringify(lines), /canary/)
    }
  })

  test('in embedded mode it asks the gateway', async (t) => {
    const [service, site] = [await webService(t), await deployment(t, { embedded: true })]
    assert.equal((await explain(site, service.url())).record, 'none')

    await site.fetch({ url: service.url() })

    assert.equal((await explain(site, service.url())).record, 'ready, status 200')
  })

  test('without memcached it fails, and names the setting', async (t) => {
    const [service, site] = [await webService(t), await deployment(t, { workers: 0 })]
    await site.memcached.stop()

    const { code, stderr } = await site.cli(['explain', service.url()])

    assert.equal(code, 1)
    assert.match(stderr, /MEMCACHE_SERVERS/)
  })
})
