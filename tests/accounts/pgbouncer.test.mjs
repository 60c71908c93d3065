import assert from 'node:assert/strict'
import { test } from 'node:test'
import { postgres } from '../support/postgres.mjs'
import { webService } from '../support/service.mjs'
import { times, until } from '../support/wait.mjs'
import { appFrom, appsCommand, hosting, LOOPBACK } from './support.mjs'

test('accounts work behind PgBouncer in transaction mode, from the first migration on', async (t) => {
  const server = await postgres()
  t.after(server.stop)
  const database = await server.createDatabase()
  const url = await server.behindPgBouncer(t, database.url)
  const service = await webService(t)

  const created = await Promise.all(times(6, (number) => appsCommand({ SIDEFETCH_DATABASE_URL: url }, 'create', `app ${number}`, LOOPBACK)))
  const site = await hosting(t, { ...database, url }, { embedded: true })

  for (const app of created.map(appFrom)) assert.equal((await site.as(app).fetch({ url: service.url() })).body, 'ok')
  await site.admin('disable', appFrom(created[0]).appId)
  await until('the change to be seen', async () => (await site.as(appFrom(created[0])).status()) === 401)
  assert.doesNotMatch(site.log, /not answering/)
})
