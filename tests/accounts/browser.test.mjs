import assert from 'node:assert/strict'
import { after, before, test } from 'node:test'
import { exampleOnGateway, visitor } from '../rails/support.mjs'
import { launchBrowser } from '../support/browser.mjs'
import { webService } from '../support/service.mjs'
import { until } from '../support/wait.mjs'
import { LOOPBACK, PASSWORD, appFrom, describeOnBothDatabases } from './support.mjs'

let browser
before(async () => (browser = await launchBrowser()))
after(() => browser.close())

const press = (page, name) => page.getByRole('button', { name, exact: true }).click()
const heading = (page, name) => page.getByRole('heading', { name, exact: true, level: 1 }).waitFor()

async function signUp(page, email) {
  await page.getByLabel('Email').fill(email)
  await page.getByLabel('Password').fill(PASSWORD)
  await press(page, 'Sign up')
  await heading(page, 'Your apps')
}

async function createApp(page, name) {
  await page.getByLabel('Name').fill(name)
  await press(page, 'Create app')
  await heading(page, name)
  return appFrom(await page.textContent('#environment'))
}

describeOnBothDatabases('in Chromium', (host) => {
  async function invited(t, site) {
    const page = await visitor(t, browser)
    await page.goto(await site.admin('invite'))
    await signUp(page, 'ada@example.com')
    return page
  }

  test('a new user signs up, creates an app, pastes its settings into the example Rails app and sees a page fill in', async (t) => {
    const site = await host(t, { env: { SIDEFETCH_SIGN_UP: 'open' } })
    const page = await visitor(t, browser)
    await page.context().grantPermissions(['clipboard-read', 'clipboard-write'])
    await page.goto(site.url)
    await page.getByRole('link', { name: 'Sign up' }).click()
    await heading(page, 'Sign up')
    await signUp(page, 'ada@example.com')
    await createApp(page, 'Shop')
    await press(page, 'Copy')
    await page.getByRole('button', { name: 'Copied' }).waitFor()
    const app = appFrom(await page.evaluate(() => navigator.clipboard.readText()))

    // The example's services are on loopback, which only the operator can grant.
    await site.admin('update', app.appId, LOOPBACK)
    const probe = await webService(t)
    const granted = until('the grant', async () => (await site.as(app).fetch({ url: probe.url(`/${Date.now()}`) })).state === 'ready')
    // With so long a fallback, only a hint can fill the page in time.
    const patient = { SIDEFETCH_POLL_FALLBACK: '10m', SIDEFETCH_READ_TIMEOUT: '5s', WEB_CONCURRENCY: '0' }
    // The app may have servers of its own, which the gem must leave alone.
    const unrelated = { CLOUDAMQP_URL: `amqp://${probe.authority}`, MEMCACHIER_SERVERS: probe.authority }
    const [rails] = await Promise.all([exampleOnGateway(t, { ...app.settings, ...patient, ...unrelated }), granted])
    const shopper = await visitor(t, browser)
    const html = await (await shopper.goto(`${rails.url}/compare/sidefetch?id=hosted`)).text()

    assert.doesNotMatch(html, /Answered in/)
    await shopper.getByText('Answered in 1 s').waitFor()
    assert.ok(!html.includes(app.secret))
    assert.equal(await rails.services.calls('id=hosted'), 1)

    await until('the visit on the chart', async () => {
      await page.reload()
      return (await page.locator('dt:text-is("Connections") + dd').textContent()) !== '0'
    })
    const bars = await page.locator('.chart rect.requests').evaluateAll((all) => all.map((bar) => bar.getBoundingClientRect().height))
    assert.deepEqual([bars.length, bars[0], Math.max(...bars.slice(-2)) > 0], [30, 0, true])
    assert.deepEqual([...page.problems, ...shopper.problems], [])
  })

  test('an owner rotates a secret, deletes the app, and signs out and in', async (t) => {
    const site = await host(t, { embedded: true })
    const page = await invited(t, site)
    const old = await createApp(page, 'Shop')

    await page.getByLabel('Keep the present secret working').selectOption('for an hour')
    await press(page, 'Rotate secret')
    await page.getByText('The old secret works').waitFor()
    const renewed = appFrom(await page.textContent('#environment'))
    assert.notEqual(renewed.secret, old.secret)
    await press(page, 'Delete app')
    assert.deepEqual([await site.as(old).status(), await site.as(renewed).status()], [202, 202], 'the box was not ticked')

    await page.getByRole('checkbox').check()
    await press(page, 'Delete app')
    await page.getByText('You have no apps yet').waitFor()
    assert.deepEqual([await site.as(old).status(), await site.as(renewed).status()], [401, 401])

    await press(page, 'Sign out')
    await heading(page, 'Sign in')
    await page.getByLabel('Email').fill('ada@example.com')
    await page.getByLabel('Password').fill(PASSWORD)
    await press(page, 'Sign in')
    await heading(page, 'Your apps')
    assert.deepEqual(page.problems, [])
  })

  test('names that look like markup or formulas stay text, and fit a phone', async (t) => {
    const site = await host(t, { embedded: true })
    const page = await invited(t, site)
    await page.setViewportSize({ width: 320, height: 640 })
    const names = ['<script>', '=1+1', '"></title><img src=x onerror=alert(1)>', 'W'.repeat(60)]
    async function assertSound() {
      assert.equal(await page.locator('body script, main img').count(), 0)
      assert.equal(await page.locator('html').evaluate((html) => html.scrollWidth), 320)
    }

    for (const name of names) {
      await createApp(page, name)
      assert.deepEqual([await page.title(), await page.getByLabel('Name').inputValue()], [`${name} · Sidefetch`, name])
      await assertSound()
      await page.goto(`${site.url}/account`)
    }
    assert.deepEqual(await page.locator('.apps a').allTextContents(), names)

    const hosts = '</textarea><script>alert(1)</script>'
    await page.getByLabel('Name').fill('Shop')
    await page.getByLabel('Allowed hosts').fill(hosts)
    await press(page, 'Create app')
    await page.getByRole('alert').getByText(hosts).waitFor()
    assert.equal(await page.getByLabel('Allowed hosts').inputValue(), hosts)
    await assertSound()
    assert.deepEqual(page.problems, [])
  })

  test("another site's form cannot delete an app, though the browser sends the cookie with it", async (t) => {
    const site = await host(t, { embedded: true })
    const page = await invited(t, site)
    const app = await createApp(page, 'Shop')
    // Another port of one host is the same site to SameSite.
    const body = `<form method="post" action="${page.url()}/delete"><button>Win a prize</button></form>`
    const elsewhere = await webService(t, () => ({ headers: { 'content-type': 'text/html' }, body }))

    await page.goto(elsewhere.url())
    await press(page, 'Win a prize')

    await page.getByText('This form was not sent from one of our pages').waitFor()
    assert.equal(await site.as(app).status(), 202)
  })
}, { concurrency: 2 })
