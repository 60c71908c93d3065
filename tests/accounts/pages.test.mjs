import assert from 'node:assert/strict'
import { test } from 'node:test'
import { times } from '../support/wait.mjs'
import { LOOPBACK, PASSWORD, Visitor, describeOnBothDatabases, owner, tokenIn } from './support.mjs'

const OPEN = { SIDEFETCH_SIGN_UP: 'open' }
const ADA = 'ada@example.com'

describeOnBothDatabases('the account pages', (host) => {
  const siteFor = (t, env) => host(t, { embedded: true, env })
  const stranger = (site, headers) => new Visitor(site.gateways[0], headers)

  test('sign-up is closed by default, and an invitation lets one person in', async (t) => {
    const site = await siteFor(t)
    const [ada, bob] = [stranger(site), stranger(site)]
    assert.equal((await ada.get('/account/sign-up')).status, 403)
    for (const invitation of ['', ' ', 'made-up']) assert.equal((await ada.signUp(ADA, { invitation })).status, 403)
    assert.doesNotMatch((await ada.get('/account/sign-in')).html, /sign-up/)

    const link = await site.admin('invite')
    const invitation = tokenIn(link)

    assert.equal((await ada.get(link)).status, 200)
    assert.equal((await ada.signUp(ADA, { invitation, password: 'too short' })).status, 422, 'a mistake does not spend it')
    const pages = await Promise.all([ada.signUp(ADA, { invitation }), bob.signUp('bob@example.com', { invitation })])
    assert.deepEqual(pages.map(({ status }) => status).sort(), [303, 403])
    assert.deepEqual([await ada.isSignedIn(), await bob.isSignedIn()].sort(), [false, true])
    assert.equal((await stranger(site).get(link)).status, 403)
  })

  test('an invitation and a session run out', async (t) => {
    const site = await siteFor(t)
    const ada = await owner(site)
    const invitation = tokenIn(await site.admin('invite'))

    for (const [table, days] of [['invitations', 7], ['sessions', 14]]) {
      await site.database.sql(`UPDATE sidefetch_${table} SET expires_at = expires_at - ${days * 86_400_000}`)
    }

    assert.equal((await stranger(site).signUp('bob@example.com', { invitation })).status, 403)
    assert.equal(await ada.isSignedIn(), false)
  })

  test('with sign-up open anyone may join, but not under an address that is taken', async (t) => {
    const site = await siteFor(t, OPEN)
    const [ada, other] = [stranger(site), stranger(site)]
    assert.equal((await ada.get('/')).location, '/account')
    assert.equal((await ada.get('/account')).location, '/account/sign-in')
    assert.match((await ada.get('/account/sign-in')).html, /href="\/account\/sign-up"/)

    assert.equal((await ada.signUp(ADA)).location, '/account')

    for (const email of [' ADA@Example.com ', 'no address', 'nul\0@example.com']) {
      assert.equal((await other.signUp(email, { password: 'another password' })).status, 422, email)
    }
    assert.deepEqual([await ada.isSignedIn(), await other.isSignedIn()], [true, false])
    assert.equal((await other.signIn(ADA, 'another password')).status, 422)
  })

  test('signing in starts a new session, and signing out ends it on the server', async (t) => {
    const site = await siteFor(t)
    const ada = await owner(site)
    const copy = Object.assign(stranger(site), { cookie: ada.cookie })
    const problem = async (...args) => (await stranger(site).signIn(...args)).html.match(/role="alert">(.*?)</)[1]
    assert.equal(await problem(ADA, 'a wrong password'), await problem('nobody@example.com'))

    const { headers } = await ada.signIn('Ada@Example.com')

    for (const attribute of [/HttpOnly/, /SameSite=Lax/, /Path=\/account/]) assert.match(headers.get('set-cookie'), attribute)
    assert.deepEqual([await ada.isSignedIn(), await copy.isSignedIn()], [true, false])
    copy.cookie = ada.cookie
    await ada.post('/account/sign-out')
    assert.equal(await copy.isSignedIn(), false)
  })

  test('behind a proxy that ends TLS, the cookie is Secure and the settings name the public URL', async (t) => {
    const origin = 'https://sidefetch.example'
    const site = await siteFor(t, { ...OPEN, SIDEFETCH_URL: origin })
    const ada = stranger(site)

    const { headers } = await ada.post('/account/sign-up', { email: ADA, password: PASSWORD }, { origin })
    const { location } = await ada.post('/account', { name: 'Shop' }, { origin })

    assert.match(headers.get('set-cookie'), /Secure/)
    assert.equal((await ada.appAt(location)).settings.SIDEFETCH_URL, origin)
  })

  test('a reset link sets a new password, and ends the old one, its sessions and other links', async (t) => {
    const site = await siteFor(t)
    const ada = await owner(site)
    const app = await ada.createApp('Shop')
    const [mislaid, link] = [await site.admin('reset-password', ADA), await site.admin('reset-password', ADA)]
    const again = stranger(site)

    assert.match((await again.get(link)).html, /Set a new password/)
    await again.signUp('ignored@example.com', { invitation: tokenIn(link), password: 'a brand new password' })

    assert.deepEqual([await ada.isSignedIn(), (await again.appAt(app.path)).secret], [false, app.secret])
    assert.deepEqual([(await ada.signIn(ADA)).status, (await ada.signIn(ADA, 'a brand new password')).status], [422, 303])
    for (const spent of [link, mislaid]) assert.equal((await stranger(site).get(spent)).status, 403)
  })

  test('the database holds passwords as argon2 hashes, and no cookie or invitation', async (t) => {
    const site = await siteFor(t)
    const ada = await owner(site)
    const invitation = tokenIn(await site.admin('invite'))

    const stored = (await Promise.all(['owners', 'sessions', 'invitations'].map((table) => site.database.sql(`SELECT * FROM sidefetch_${table}`)))).join()

    assert.match(stored, /\$argon2id\$/)
    for (const secret of [PASSWORD, ada.cookie.split('=')[1], invitation]) assert.ok(!(stored + site.log).includes(secret))
  })

  test('no form is taken from another origin, or from none', async (t) => {
    const site = await siteFor(t, OPEN)
    const ada = await owner(site)
    const app = await ada.createApp('Shop')
    const fields = { name: 'Forged', overlap_hours: 0, email: 'forged@example.com', password: PASSWORD }
    const paths = ['/account', app.path, `${app.path}/rotate`, `${app.path}/delete`, '/account/sign-in', '/account/sign-up', '/account/sign-out']
    const origins = [undefined, 'null', 'https://elsewhere.example', 'http://127.0.0.1:1', `${site.url}.elsewhere.example`]

    for (const path of paths) {
      for (const origin of origins) assert.equal((await ada.post(path, fields, { origin })).status, 403, `${path} from ${origin}`)
      await ada.get(`${path}?${new URLSearchParams(fields)}`)
    }

    const { html, headers } = await ada.get('/account')
    assert.doesNotMatch(html, /forged/i)
    assert.equal((await ada.appAt(app.path)).secret, app.secret)
    assert.match(headers.get('content-security-policy'), /frame-ancestors 'none'/)
    assert.equal(headers.get('cache-control'), 'no-store')
  })

  test('after ten tries a guesser is refused, even with the right password, and the owner is not', async (t) => {
    const site = await siteFor(t)
    await owner(site)
    const from = (address) => stranger(site, { 'x-forwarded-for': address })

    const guesses = await Promise.all(times(13, (number) => from('203.0.113.7').signIn(ADA, `guess number ${number}`)))

    assert.deepEqual(guesses.map(({ status }) => status).sort(), [...times(10, () => 422), 429, 429, 429])
    assert.equal((await from('203.0.113.7').signIn(ADA.toUpperCase())).status, 429)
    assert.equal((await from('198.51.100.1, 203.0.113.7').signIn(ADA)).status, 429, "only the proxy's own entry counts")
    assert.equal((await from('203.0.113.8').signIn(ADA)).status, 303)
  })

  test("an owner can neither see nor change another's app", async (t) => {
    const site = await siteFor(t)
    const [ada, bob] = [await owner(site), await owner(site, 'bob@example.com')]
    const app = await ada.createApp('Shop')
    const unowned = `/account/apps/${(await site.admin('create', 'Unowned')).match(/APP_ID=(\d+)/)[1]}`

    for (const [visitor, status] of [[bob, 404], [stranger(site), 303]]) {
      for (const path of [app.path, unowned, '/account/apps/0', '/account/apps/shop']) {
        assert.equal((await visitor.get(path)).status, status, path)
        for (const action of ['', '/rotate', '/delete']) {
          assert.equal((await visitor.post(path + action, { name: 'Taken', overlap_hours: 0 })).status, status, path + action)
        }
      }
    }

    assert.doesNotMatch((await bob.get('/account')).html, /Shop|Unowned/)
    assert.doesNotMatch(await site.admin('list'), /Taken/)
    assert.equal(await site.as(app).status(), 202)
  })

  test("an owner sets an app's name and hosts, but not what the operator decides", async (t) => {
    const site = await siteFor(t)
    const ada = await owner(site)
    const app = await ada.createApp('Shop', 'https://API.example.com/\r\n*.example.org')
    const row = async () => (await site.admin('list')).split('\n')[1].split(/ {2,}/).slice(1)
    assert.deepEqual(await row(), ['Shop', 'active', ADA, app.key, '100/s', '100', '1000', 'no', 'api.example.com *.example.org'])
    for (const fields of [{ name: ' ' }, { name: 'x'.repeat(61) }, { name: 'two\nlines' }, { name: 'Shop', hosts: 'example.com/path' }]) {
      assert.equal((await ada.post(app.path, fields)).status, 422, JSON.stringify(fields))
    }

    await ada.post(app.path, { name: 'Köln', hosts: '', private_networks: true, requests_a_second: 999, sockets: 999 })
    assert.deepEqual(await row(), ['Köln', 'active', ADA, app.key, '100/s', '100', '1000', 'no', 'any'])

    await site.admin('update', app.appId, LOOPBACK, '--hosts', 'inside.example')
    await site.admin('disable', app.appId)
    await ada.post(app.path, { name: 'Shop', hosts: '', state: 'active' })
    await ada.post(`${app.path}/rotate`, { overlap_hours: 1 })
    assert.deepEqual(await row(), ['Shop', 'disabled', ADA, app.key, '100/s', '100', '1000', 'yes', 'inside.example'])
  })

  test('an owner may have 20 apps, however many forms are sent at once', async (t) => {
    const site = await siteFor(t)
    const ada = await owner(site)

    const pages = await Promise.all(times(24, (number) => ada.post('/account', { name: `App ${number}` })))

    assert.deepEqual(pages.map(({ status }) => status).sort(), [...times(20, () => 303), ...times(4, () => 422)])
    await ada.post(`${pages.find(({ status }) => status === 303).location}/delete`)
    await ada.createApp('One more')
  })
})
