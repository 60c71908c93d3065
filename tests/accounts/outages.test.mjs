import assert from 'node:assert/strict'
import { test } from 'node:test'
import { postgres } from '../support/postgres.mjs'
import { proxy } from '../support/proxy.mjs'
import { webService } from '../support/service.mjs'
import { openSocket } from '../support/sockets.mjs'
import { until } from '../support/wait.mjs'
import { LOOPBACK, describeOnBothDatabases, owner, usageOf } from './support.mjs'

describeOnBothDatabases('while the database is down', (host, { kind, newDatabase }) => {
  // PostgreSQL is stopped. SQLite has no server, so the table that every query needs is taken away.
  async function breakable(t) {
    if (kind === 'SQLite') {
      const database = await newDatabase()
      return {
        database,
        stop: () => database.sql('ALTER TABLE sidefetch_apps RENAME TO away'),
        start: () => database.sql('ALTER TABLE away RENAME TO sidefetch_apps'),
      }
    }
    const server = await postgres()
    t.after(server.stop)
    return { ...server, database: await server.createDatabase() }
  }

  async function assertServed(client, socket, url) {
    assert.equal((await client.fetch({ url, channel: 'page' })).body, 'ok')
    await socket.next('poll')
    const newcomer = await client.listen('news')
    await client.pusher.trigger('news', 'news', {})
    await newcomer.next('news')
  }

  test('known apps are served and counted, a new gateway says to try again, and all heals by itself', async (t) => {
    const service = await webService(t)
    const { database, stop, start, password } = await breakable(t)
    const site = await host(t, { database, apps: { shop: [LOOPBACK] } })
    const { shop, own } = site.apps
    const [gateway] = site.gateways
    const [ada, socket] = [await owner(site), await site.as(shop).listen('page')]

    await stop()

    await until('the outage to be logged', () => /not answering.*accounts database/.test(gateway.log))
    await assertServed(site.as(shop), socket, service.url())
    assert.equal(await gateway.status('/readyz'), 200)
    assert.equal(await site.as({ ...shop, secret: 'wrong' }).status(), 401)
    const [page, listed, late] = await Promise.all([ada.get('/account'), site.cli(['apps', 'list']), site.start(kind === 'SQLite' ? 'serve' : 'gateway')])
    assert.equal(page.status, 503)
    assert.match(page.html, /still being served/)
    assert.equal(listed.code, 1)
    assert.match(listed.stderr, /SIDEFETCH_DATABASE_URL/)

    // A 401 or the close code 4001 would tell a customer to give up.
    assert.deepEqual([await site.as(shop, late).status(), await site.as(own, late).status()], [503, 202])
    const refused = openSocket(t, late, { key: shop.key })
    await refused.closed()
    assert.match(refused.error.message, /503/)

    await start()

    await until('the new gateway to know the app', async () => (await late.status('/poll/nobody/page')) === 404)
    await until('the usage during the outage', async () => (await usageOf(site, shop)).events > 0)
    assert.deepEqual(await usageOf(site, shop), { requests: 1, queued: 1, events: 1, connections: 2, refused: 0 })
    assert.equal(await site.as(shop, late).status(), 202)
    assert.ok(await ada.isSignedIn())
    await site.admin('disable', 'shop')
    assert.equal(await socket.closed(5), 4003)
    assert.equal(gateway.log.match(/not answering.*accounts database/g).length, 1)
    for (const secret of [shop.secret, password].filter(Boolean)) assert.ok(!(site.log + listed.log + page.html).includes(secret))
  })

  if (kind === 'PostgreSQL') {
    test('a server that hangs delays no request', async (t) => {
      const service = await webService(t)
      const database = await newDatabase()
      const url = new URL(database.url)
      const link = await proxy(Number(url.port))
      t.after(link.cut)
      url.port = link.port
      const site = await host(t, { database: { url: url.href }, apps: { shop: [LOOPBACK] } })
      const client = site.as(site.apps.shop)
      const socket = await client.listen('page')

      link.stall()

      let [rounds, slowest] = [0, 0]
      await until('the outage to be logged', async () => {
        const began = performance.now()
        assert.equal(await client.status(), 202)
        ;[rounds, slowest] = [rounds + 1, Math.max(slowest, performance.now() - began)]
        return /not answering.*accounts database/.test(site.log)
      })
      // The gateway waits 3 s for a connection to the database.
      assert.ok(slowest < 2500, `the slowest of ${rounds} requests took ${slowest} ms`)
      await assertServed(client, socket, service.url())

      link.resume()
      await site.admin('disable', 'shop')
      assert.equal(await socket.closed(5), 4003)
    })
  }
})
