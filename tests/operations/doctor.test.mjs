import assert from 'node:assert/strict'
import { describe, test } from 'node:test'
import { deployment } from '../support/deployment.mjs'
import { freePort } from '../support/ports.mjs'
import { pusherApi } from '../support/pusher.mjs'
import { assertDoctorBlames, assertDoctorPasses, memcachedFor } from './support.mjs'

const servers = (t) => deployment(t, { workers: 0 })
const changed = (url, parts) => Object.assign(new URL(url), parts).href

describe('doctor', { concurrency: 4 }, () => {
  test('it passes a sound deployment, with a line for each service', async (t) => {
    const site = await deployment(t, { gateways: 1, hints: 'pusher' })

    const output = await assertDoctorPasses(site)

    for (const line of [/^ok +RabbitMQ: workers consuming: 1/m, /^ok +memcached at /m, /^ok +Pusher/m, /^ok +gateway/m]) assert.match(output, line)
  })

  test('it names the setting that points at a closed port', async (t) => {
    const [site, port] = [await servers(t), await freePort()]
    const closed = {
      AMQP_URL: changed(site.env.AMQP_URL, { port }),
      MEMCACHE_SERVERS: `127.0.0.1:${port}`,
      PUSHER_URL: changed(site.env.PUSHER_URL, { port }),
      SIDEFETCH_PROXY: `http://127.0.0.1:${port}`,
      SIDEFETCH_URL: `http://127.0.0.1:${port}`,
    }

    for (const [name, value] of Object.entries(closed)) {
      await t.test(name, () => assertDoctorBlames(site, { [name]: value }, new RegExp(`${name}: .*Connection refused`)))
    }
  })

  test('it says which of several memcached servers is down', async (t) => {
    const [site, dead] = [await servers(t), `127.0.0.1:${await freePort()}`]

    await assertDoctorBlames(site, { MEMCACHE_SERVERS: `${site.memcached.address},${dead}` }, new RegExp(`memcached at ${dead}`))
  })

  test('it names a wrong RabbitMQ password, and does not print it', async (t) => {
    const site = await servers(t)

    const output = await assertDoctorBlames(site, { AMQP_URL: changed(site.env.AMQP_URL, { password: 'canary' }) }, /AMQP_URL: .*password is wrong/)

    assert.doesNotMatch(output, /canary/)
  })

  test('it names a vhost that does not exist', async (t) => {
    const site = await servers(t)

    await assertDoctorBlames(site, { AMQP_URL: changed(site.env.AMQP_URL, { pathname: '/nowhere' }) }, /AMQP_URL: .*vhost does not exist/)
  })

  test('it names a wrong Pusher secret, and does not print it', async (t) => {
    const [site, pusher] = [await servers(t), await pusherApi(t)]

    const output = await assertDoctorBlames(site, { PUSHER_URL: changed(pusher.pusherUrl, { password: 'canary' }) }, /PUSHER_URL: .*secret is wrong/)

    assert.deepEqual(pusher.refusals, ['wrong signature'])
    assert.doesNotMatch(output, /canary/)
  })

  test("it names a secret that is not the gateway's", async (t) => {
    const site = await deployment(t, { workers: 0, gateways: 1 })

    await assertDoctorBlames(site, { SIDEFETCH_SECRET: 'not-the-secret-of-this-gateway' }, /SIDEFETCH_SECRET: .*refused/)
  })

  test('it names an item limit that is too small', async (t) => {
    const { address } = await memcachedFor(t, ['-I', '512k'])

    await assertDoctorBlames(await servers(t), { MEMCACHE_SERVERS: address }, /item limit is too small.*-I 1m/)
  })

  test('it names a memcached without cas', async (t) => {
    const { address } = await memcachedFor(t, ['-C'])

    await assertDoctorBlames(await servers(t), { MEMCACHE_SERVERS: address }, /`cas` turned off/)
  })

  test('it gives up on a memcached that is frozen', async (t) => {
    const site = await servers(t)
    site.memcached.process.signal('SIGSTOP')

    await assertDoctorBlames(site, {}, /MEMCACHE_SERVERS.*no answer/)
  })

  test("it names a credential's variable that is not set", async (t) => {
    const config = '[credentials.maps]\norigins = ["http://127.0.0.1"]\nquery = { key = { env = "MAPS_KEY" } }'

    await assertDoctorBlames(await deployment(t, { workers: 0, config }), {}, /SIDEFETCH_CONFIG: .*MAPS_KEY/)
  })
})
