import assert from 'node:assert/strict'
import fs from 'node:fs'
import { describe, test } from 'node:test'
import { launch, sidefetch } from '../support/binary.mjs'
import { deployment } from '../support/deployment.mjs'
import { gate, webService } from '../support/service.mjs'
import { times, until } from '../support/wait.mjs'
import { LOOPBACK, appFrom, appsCommand, csvRows, describeOnBothDatabases, owner, sqliteDatabase, usageOf } from './support.mjs'

describeOnBothDatabases('`sidefetch apps`', (host, { newDatabase }) => {
  const settings = async () => ({ SIDEFETCH_DATABASE_URL: (await newDatabase()).url, SIDEFETCH_URL: 'https://sidefetch.example' })

  test('creates, shows, updates and lists apps by id, key or name, and lists no secret', async () => {
    const env = await settings()
    const apps = (...args) => appsCommand(env, ...args)
    const rows = async () => (await apps('list')).trimEnd().split('\n').slice(1).map((line) => line.split(/ {2,}/))

    const block = await apps('create', 'Shop', '--rate', '7', '--hosts', 'a.example,*.b.example', LOOPBACK)

    const { appId, key, secret, settings: { SIDEFETCH_URL } } = appFrom(block)
    assert.match(`${appId} ${key} ${secret} ${SIDEFETCH_URL}`, /^\d+ \w{20} \w{48} https:\/\/sidefetch\.example$/)
    for (const name of [appId, key, 'Shop']) assert.equal(await apps('show', name), block)
    assert.deepEqual(await rows(), [[appId, 'Shop', 'active', '-', key, '7/s', '100', '1000', 'yes', 'a.example *.b.example']])
    await apps('update', 'Shop', '--in-flight', '8')
    await apps('update', 'Shop', '--name', 'Store', '--sockets', '9', '--hosts', '', '--private-networks=false')
    await apps('disable', key)
    assert.deepEqual(await rows(), [[appId, 'Store', 'disabled', '-', key, '7/s', '8', '9', 'no', 'any']])
    await apps('delete', appId)
    assert.deepEqual(await rows(), [])
  })

  test('refuses a mistake with a sentence', async () => {
    const env = await settings()
    for (const name of ['Twin', 'Twin']) await appsCommand(env, 'create', name)
    const mistakes = [
      [['disable', 'Twin'], /several apps/],
      [['show', 'Nobody'], /no app has/],
      [['create', ''], /1 to 60/],
      [['create', 'Shop', '--hosts', 'example.com:8080'], /has a port/],
      [['create', 'Shop', '--rate', '0'], /--rate/],
      [['create', 'Shop', '--owner', 'nobody@example.com'], /no account/],
      [['reset-password', 'nobody@example.com'], /no account/],
      [['usage', '--from', '2027-02-30'], /write a day/],
      [['usage', '--from', '2027-02-02', '--to', '2027-02-01'], /--from is after --to/],
    ]

    for (const [args, sentence] of mistakes) {
      const { code, stdout, stderr } = await sidefetch(['apps', ...args], env)
      assert.deepEqual([code === 0, stdout], [false, ''], args.join(' '))
      assert.match(stderr, sentence)
    }
    assert.equal((await appsCommand(env, 'list')).match(/active/g).length, 2)
  })

  test('may be run by several at once on a database that is still empty', async () => {
    const env = await settings()

    await Promise.all(times(6, (number) => appsCommand(env, 'create', `App ${number}`)))

    assert.equal((await appsCommand(env, 'list')).match(/active/g).length, 6)
  })

  test("shares a database with another program's tables", async () => {
    const database = await newDatabase()
    await database.sql(['apps', 'owners', 'sessions', 'invitations'].map((table) => `CREATE TABLE ${table} (id TEXT);`).join(''))

    assert.ok(appFrom(await appsCommand({ SIDEFETCH_DATABASE_URL: database.url }, 'create', 'Shop')).secret)
  })

  test('sums usage over the gateways, with what they counted last before they stopped', async (t) => {
    const held = gate()
    const service = await webService(t, ({ path }) => (path === '/slow' ? held : 'ok'))
    const site = await host(t, { embedded: false, gateways: 2, apps: { shop: [LOOPBACK, '--in-flight', '2', '--sockets', '1'], idle: [] } })
    const { shop, own } = site.apps
    await site.as(own).fetch({ url: service.url() })

    for (const [index, gateway] of site.gateways.entries()) {
      const client = site.as(shop, gateway)
      for (let round = 0; round < 2; round++) await client.fetch({ url: service.url(`/${index}`) })
      await client.api('/v1/hint', { channel: 'page' })
      await client.pusher.trigger(['one', 'two'], 'news', {})
      assert.equal((await client.api('/v1/fetch', times(3, (number) => ({ url: service.url(`/slow?${number}`) })))).status, 429)
      await client.listen('page')
      assert.equal((await client.longPoll('page')).status, 429)
    }
    assert.deepEqual(await Promise.all(site.gateways.map((gateway) => gateway.kill('SIGTERM'))), [0, 0])

    assert.deepEqual(await usageOf(site, shop), { requests: 4, queued: 2, events: 6, connections: 2, refused: 8 })
    assert.deepEqual([...new Set(csvRows(await site.admin('usage')).map((row) => row.app_name))], ['shop'])
  })

  test("keeps a deleted app's usage, and takes the first and the last day", async (t) => {
    const site = await host(t, { embedded: true })
    const ada = await owner(site)
    const app = await ada.createApp('Shop')
    await site.as(app).status()
    await ada.post(`${app.path}/delete`)
    await until('the usage', async () => (await usageOf(site, app)).requests === 1)
    const days = ['2020-01-31', '2020-02-01', '2020-02-29', '2020-03-01']
    await site.database.sql(`INSERT INTO sidefetch_daily_usage VALUES ${days.map((day) => `(${app.appId}, '${day}', 5000000000, 4, 3, 2, 1)`)}`)

    assert.deepEqual((await site.admin('usage', '--from', '2020-02-01', '--to', '2020-02-29')).split('\n'), [
      'day,app_id,app_name,owner,requests,queued,events,connections,refused',
      `2020-02-01,${app.appId},Shop,ada@example.com,5000000000,4,3,2,1`,
      `2020-02-29,${app.appId},Shop,ada@example.com,5000000000,4,3,2,1`,
      '',
    ])
  })

  test('writes names and addresses into the CSV as text, never as formulas', async (t) => {
    const site = await host(t, { embedded: true })
    const ada = await owner(site, '=cmd@example.com')
    const cells = { '=1+1': "'=1+1", '+1': "'+1", '-1': "'-1", '@SUM(A1)': "'@SUM(A1)", 'a;=1+1': "a;'=1+1", '<script>': '<script>', 'a",=1+1': 'a",=1+1' }
    for (const name of Object.keys(cells)) await site.as(await ada.createApp(name)).status()
    await site.gateways[0].kill('SIGTERM')

    const rows = csvRows(await site.admin('usage'))

    assert.deepEqual(rows.map((row) => row.app_name).sort(), Object.values(cells).sort())
    for (const row of rows) assert.deepEqual([row.owner, row.requests], ["'=cmd@example.com", '1'])
  })

  test('gives an app to an owner, and `doctor` counts it', async (t) => {
    const site = await host(t, { embedded: true })
    const ada = await owner(site)

    const app = appFrom(await site.admin('create', 'Gift', '--owner', 'Ada@example.com'))

    assert.deepEqual((await ada.appAt(`/account/apps/${app.appId}`)).settings, app.settings)
    assert.match((await site.cli(['doctor'])).stdout, /hosted apps: 1/)
  })
})

describe('the settings for hosted apps', { concurrency: true }, () => {
  test('with no database there are no account pages, and `apps` names the setting', async (t) => {
    const site = await deployment(t, { embedded: true, env: { SIDEFETCH_SIGN_UP: 'open' } })

    for (const path of ['/', '/account', '/account/sign-up']) assert.equal(await site.gateways[0].status(path), 404, path)
    const { code, stderr } = await site.cli(['apps', 'list'])
    assert.equal(code, 1)
    assert.match(stderr, /SIDEFETCH_DATABASE_URL/)
  })

  test('a bad one is named, and its password is not', async () => {
    const wrong = [
      ['SIDEFETCH_SIGN_UP', 'maybe'],
      ['SIDEFETCH_DATABASE_URL', 'mysql://user:canary@127.0.0.1/accounts'],
      ['SIDEFETCH_DATABASE_URL', ':memory:'],
      ['SIDEFETCH_DATABASE_URL', `${sqliteDatabase().url}/no/such/directory`],
    ]

    for (const [name, value] of wrong) {
      const { code, stderr } = await sidefetch(['serve'], { SIDEFETCH_LISTEN: '127.0.0.1:0', [name]: value })
      assert.notEqual(code, 0, value)
      assert.match(stderr, new RegExp(name))
      assert.doesNotMatch(stderr, /canary/)
    }
  })

  test('only its owner can read a new SQLite file', async () => {
    const { url } = sqliteDatabase()

    await appsCommand({ SIDEFETCH_DATABASE_URL: `sqlite://${url}` }, 'create', 'Shop')

    assert.equal(fs.statSync(url).mode & 0o077, 0)
  })

  test('the demo ignores the database', async (t) => {
    const demo = await launch(['demo'], { SIDEFETCH_DATABASE_URL: sqliteDatabase().url })
    t.after(() => demo.kill())

    await demo.ready()

    assert.deepEqual([await demo.status('/'), await demo.status('/account')], [200, 404])
  })
})
