// Adds what the built binary stores to fixtures/: bin/test tests/accounts/make-fixture.mjs
// Run it for each release that has a new migration. A released fixture is never made again.
import fs from 'node:fs'
import { test } from 'node:test'
import { sidefetch } from '../support/binary.mjs'
import { LOOPBACK, PASSWORD, appFrom, csvRows, hosting, owner, sqliteDatabase, tokenIn } from './support.mjs'

test('a fixture', async (t) => {
  const database = sqliteDatabase()
  const site = await hosting(t, database, { embedded: true, apps: { disabled: [], deleted: [] } })
  const { disabled, deleted } = site.apps
  const email = 'ada@example.com'
  const ada = await owner(site, email)
  const shop = await ada.createApp('Köln shop', '127.0.0.1 *.example.org')
  for (const app of [shop, shop, deleted]) await site.as(app).status()
  await site.admin('update', shop.appId, LOOPBACK, '--rate', '70', '--in-flight', '80', '--sockets', '90')
  const { secret } = appFrom(await site.admin('rotate', shop.appId, '--overlap', '100years'))
  await site.admin('disable', 'disabled')
  await site.admin('delete', 'deleted')
  const invitation = tokenIn(await site.admin('invite'))
  await site.gateways[0].kill('SIGTERM')
  await database.sql('UPDATE sidefetch_invitations SET expires_at = 9000000000000; UPDATE sidefetch_sessions SET expires_at = 9000000000000')

  const credentials = ({ appId, key, secret }) => ({ appId, key, secret })
  const facts = {
    email,
    password: PASSWORD,
    cookie: ada.cookie,
    invitation,
    shop: { ...credentials(shop), secret, oldSecret: shop.secret },
    disabled: credentials(disabled),
    deleted: credentials(deleted),
    usage: csvRows(await site.admin('usage')),
  }
  const path = `${import.meta.dirname}/fixtures/${(await sidefetch(['--version'])).stdout.trim().split(' ').at(-1)}`
  await database.sql('PRAGMA wal_checkpoint(TRUNCATE)')
  fs.copyFileSync(database.url, `${path}.db`, fs.constants.COPYFILE_EXCL)
  fs.writeFileSync(`${path}.json`, `${JSON.stringify(facts, null, 2)}\n`)
})
