import assert from 'node:assert/strict'
import { describe, test } from 'node:test'
import { deployment } from '../support/deployment.mjs'
import { memcached } from '../support/memcached.mjs'
import { recordKey } from '../support/records.mjs'
import { webService } from '../support/service.mjs'
import { times } from '../support/wait.mjs'

describe('settings', { concurrency: true }, () => {
  test('a bad setting exits non-zero, and the message names the setting', async (t) => {
    const site = await deployment(t, { workers: 0 })
    const mistakes = [
      ['AMQP_URL', undefined],
      ['MEMCACHE_SERVERS', undefined],
      ['PUSHER_URL', site.pusher.origin],
      ['SIDEFETCH_CONCURRENCY', '9'],
      ['SIDEFETCH_TIMEOUT', '60'],
      ['SIDEFETCH_MAX_RESPONSE', 'plenty'],
      ['SIDEFETCH_ALLOW_NETWORKS', '127.0.0.0/33'],
      ['SIDEFETCH_CONFIG', '/no/such/sidefetch.toml'],
      ['SIDEFETCH_LOG_FORMAT', 'xml'],
      ['SIDEFETCH_SECRET', 'too short'],
    ]

    for (const [name, value] of mistakes) {
      await t.test(`${name}=${value ?? ''}`, async () => {
        const { code, stderr } = await site.cli(['worker'], { [name]: value })
        assert.ok(code > 0, `exited with ${code}`)
        assert.match(stderr, new RegExp(name))
      })
    }
  })

  test("Heroku add-ons' names for the servers are understood", async (t) => {
    const service = await webService(t)
    const site = await deployment(t, { workers: 0 })
    const { AMQP_URL, MEMCACHE_SERVERS } = site.env

    await site.start('worker', {
      env: { AMQP_URL: undefined, MEMCACHE_SERVERS: undefined, CLOUDAMQP_URL: AMQP_URL, MEMCACHIER_SERVERS: MEMCACHE_SERVERS },
    })

    assert.equal((await site.fetch({ url: service.url() })).state, 'ready')
  })

  test('with two memcached servers each record is on exactly one, and both are used', async (t) => {
    const service = await webService(t)
    const site = await deployment(t, { workers: 0 })
    const servers = [site.memcached, await memcached()]
    t.after(servers[1].stop)
    await site.start('worker', { env: { MEMCACHE_SERVERS: servers.map(({ address }) => address).join(',') } })
    const requests = times(40, (number) => ({ url: service.url(`/${number}`) }))

    await site.hinted(await site.publish(requests))

    const homes = new Set()
    for (const request of requests) {
      const items = await Promise.all(servers.map((server) => server.get(recordKey(site.namespace, request))))
      assert.equal(items.filter(Boolean).length, 1)
      homes.add(items.findIndex(Boolean))
    }
    assert.equal(homes.size, 2)
  })

  test('health needs no secret, and metrics do', async (t) => {
    const site = await deployment(t, { gateways: 1 })

    for (const child of site.processes) {
      assert.deepEqual(await Promise.all(['/healthz', '/readyz', '/metrics'].map(child.status)), [200, 200, 401])
      assert.match(await child.metrics(), /^# TYPE sidefetch_/m)
    }
  })
})
