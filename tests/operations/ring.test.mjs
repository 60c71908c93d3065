import assert from 'node:assert/strict'
import { describe, test } from 'node:test'
import { deployment } from '../support/deployment.mjs'
import { run } from '../support/processes.mjs'
import { decodeRecord, recordKey } from '../support/records.mjs'
import { times, until } from '../support/wait.mjs'
import { echoService, memcachedFor } from './support.mjs'

const KEYS = 150

/** A worker on three servers. `spell(server, index)` gives each one's entry in the list. */
async function ring(t, spell = (server) => server.address) {
  const [service, site] = [await echoService(t), await deployment(t, { workers: 0 })]
  const servers = [site.memcached, await memcachedFor(t), await memcachedFor(t)]
  const list = servers.map(spell).join(',')
  const worker = await site.start('worker', { env: { MEMCACHE_SERVERS: list } })

  /** Has new records stored, checks that Dalli finds every one, and resolves to their keys. */
  async function assertDalliFinds(batch) {
    const paths = times(KEYS, (number) => `/${batch}/${number}`)
    const requests = paths.map((path) => ({ url: service.url(path) }))
    await site.hinted(await site.publish(requests))
    const keys = requests.map((request) => recordKey(site.namespace, request))
    const { code, stdout, log } = await run(['ruby', `${import.meta.dirname}/dalli_get.rb`, list, ...keys])
    assert.equal(code, 0, log)
    assert.deepEqual(JSON.parse(stdout).map((value) => value && decodeRecord(Buffer.from(value)).body), paths)
    return keys
  }
  return { servers, worker, assertDalliFinds }
}

async function assertSpreadOver(servers, keys) {
  const counts = await Promise.all(servers.map(async (server) => (await server.getMany(keys)).size))
  assert.ok(counts.every((count) => count > 0), `the servers hold ${counts}`)
  assert.equal(counts.reduce((sum, count) => sum + count), keys.length)
}

describe('three memcached servers', { concurrency: true }, () => {
  test('each record is on the one server where Dalli looks for it', async (t) => {
    const { servers, assertDalliFinds } = await ring(t)

    await assertSpreadOver(servers, await assertDalliFinds('even'))
  })

  test('weights and host names count as they do for Dalli', async (t) => {
    const { servers, assertDalliFinds } = await ring(t, ({ port }, index) => `${index ? '127.0.0.1' : 'localhost'}:${port}:${index + 2}`)

    await assertSpreadOver(servers, await assertDalliFinds('weighted'))
  })

  test("records follow Dalli's failover past a dead server, and go back when it returns", async (t) => {
    const { servers, worker, assertDalliFinds } = await ring(t)
    const [dead, ...living] = servers
    const logged = (news) => until(`the log to say ${news}`, () => worker.log.split('\n').some((line) => line.includes(news) && line.includes(dead.address)))

    await dead.stop()
    await logged('not answering')
    await assertSpreadOver(living, await assertDalliFinds('failover'))
    assert.equal(await worker.status('/readyz'), 200)

    await dead.start()
    await logged('answering again')
    await assertSpreadOver(servers, await assertDalliFinds('healed'))
  })
})
