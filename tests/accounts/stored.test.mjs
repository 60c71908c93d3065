// Each fixture is a SQLite file as one release wrote it, and beside it what it holds. See make-fixture.mjs.
import assert from 'node:assert/strict'
import fs from 'node:fs'
import { test } from 'node:test'
import { webService } from '../support/service.mjs'
import { Visitor, csvRows, hosting, sqliteDatabase } from './support.mjs'

const fixtures = `${import.meta.dirname}/fixtures`
const releases = fs.readdirSync(fixtures).filter((name) => name.endsWith('.db')).map((name) => name.slice(0, -'.db'.length))
assert.notEqual(releases.length, 0)

for (const release of releases) {
  test(`the accounts that ${release} stored open whole`, async (t) => {
    const { email, password, cookie, invitation, shop, disabled, deleted, usage } = JSON.parse(fs.readFileSync(`${fixtures}/${release}.json`))
    const database = sqliteDatabase()
    fs.copyFileSync(`${fixtures}/${release}.db`, database.url)
    const service = await webService(t)

    const site = await hosting(t, database, { embedded: true })

    const rows = csvRows(await site.admin('usage'))
    assert.deepEqual(rows, usage.map((row, index) => ({ ...rows[index], ...row })))
    const list = await site.admin('list')
    assert.match(list, new RegExp(`${shop.appId} +Köln shop +active +${email} +${shop.key} +70/s +80 +90 +yes +127.0.0.1 \\*.example.org`))
    assert.match(list, new RegExp(`${disabled.appId} +disabled +disabled `))
    assert.ok(!list.includes(deleted.appId))
    for (const secret of [shop.secret, shop.oldSecret]) assert.equal((await site.as({ ...shop, secret }).fetch({ url: service.url() })).body, 'ok')
    for (const app of [disabled, deleted]) assert.equal(await site.as(app).status(), 401)

    const visitor = () => new Visitor(site.gateways[0])
    assert.equal((await Object.assign(visitor(), { cookie }).appAt(`/account/apps/${shop.appId}`)).secret, shop.secret)
    assert.equal((await visitor().signIn(email, password)).status, 303)
    assert.equal((await visitor().signUp('bob@example.com', { invitation })).status, 303)
  })
}
