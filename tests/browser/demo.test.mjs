// `sidefetch demo` in Chromium.
import assert from 'node:assert/strict'
import { after, before, describe, test } from 'node:test'
import { launch } from '../support/binary.mjs'
import { blockLongPolls, blockWebSockets, launchBrowser, openPage } from '../support/browser.mjs'
import { gate } from '../support/service.mjs'
import { until } from '../support/wait.mjs'

let browser
before(async () => (browser = await launchBrowser()))
after(() => browser.close())

/** By default the fallback is too far off to hide a lost hint. */
async function demoPage(t, { fallback = '300s', ...contextOptions } = {}) {
  const demo = await launch(['demo'], { SIDEFETCH_POLL_FALLBACK: fallback })
  t.after(() => demo.kill())
  await demo.ready()
  const page = await openPage(t, browser, contextOptions)
  const [loads, polls] = [[], []]
  page.on('request', (request) => {
    const { pathname, searchParams } = new URL(request.url())
    if (pathname === '/demo/cards') (searchParams.has('asked_at') ? polls : loads).push(Object.fromEntries(searchParams))
  })
  return { page, url: demo.url, loads, polls }
}

const cards = (page, state) => page.locator(`.card[data-state=${state}]`)

async function assertFilled(page) {
  await page.waitForSelector('[data-run=done]')
  assert.equal(await cards(page, 'ready').count(), 11)
  assert.equal(await cards(page, 'failed').count(), 1)
  for (const text of await page.locator('.card p').allTextContents()) assert.notEqual(text, '')
  assert.deepEqual([await page.textContent('#calls'), await page.textContent('#saved')], ['7', '5'])
  assert.deepEqual(page.problems, [])
}

describe('the demo', { concurrency: 2 }, () => {
  test('fills in over a socket, with no poll before a hint', async (t) => {
    const { page, url, polls } = await demoPage(t)
    let hints = 0
    const unprompted = []
    page.on('websocket', (socket) => socket.on('framereceived', ({ payload }) => (hints += JSON.parse(payload).event === 'poll')))
    page.on('request', (request) => polls.length > hints && unprompted.push(request.url()))
    await page.goto(url)
    await assertFilled(page)
    assert.deepEqual(unprompted, [])
    assert.ok(polls.length > 0 && polls.every((poll) => poll.publish === 'false'))
    assert.equal(await page.locator('#polls .mark').count(), polls.length)
  })

  test('shows placeholders for as long as hints are held back', async (t) => {
    const { page, url, polls } = await demoPage(t)
    const release = gate()
    let held = 0
    await page.routeWebSocket(/./, (socket) => {
      socket.connectToServer().onMessage(async (frame) => {
        if (JSON.parse(frame).event === 'poll' && ++held) await release
        socket.send(frame)
      })
    })
    await page.goto(url)
    await until('several hints are held', () => held >= 3)
    assert.equal(await cards(page, 'pending').count(), 12)
    assert.deepEqual(polls, [])
    release.open()
    await assertFilled(page)
  })

  test('fills in by long poll when WebSockets are blocked', async (t) => {
    const { page, url, polls } = await demoPage(t)
    await blockWebSockets(page)
    await page.goto(url)
    await assertFilled(page)
    assert.ok(polls.every((poll) => poll.publish === 'false'))
    assert.equal(await page.locator('#hints .mark').count(), polls.length)
  })

  test('fills in by the fallback when both are blocked', async (t) => {
    const { page, url, polls } = await demoPage(t, { fallback: '1s' })
    await blockWebSockets(page)
    await blockLongPolls(page)
    await page.goto(url)
    await assertFilled(page)
    assert.ok(polls.every((poll) => poll.publish === 'true'))
    assert.equal(await page.locator('#hints .mark').count(), 0)
  })

  test('runs again in mid-run as a new visit, and fits a phone', async (t) => {
    const { page, url, loads } = await demoPage(t, { viewport: { width: 360, height: 700 }, colorScheme: 'dark' })
    await page.goto(url)
    await cards(page, 'ready').first().waitFor()
    await page.getByRole('button', { name: 'Run again' }).click()
    await assertFilled(page)
    assert.equal(new Set(loads.map((load) => load.visit)).size, 2)
    assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 360)
  })

  test('says when the server fails, and shows what it sends as text', async (t) => {
    const { page, url } = await demoPage(t)
    const markup = '<i>markup</i>'
    const card = { id: 'a', kind: 'quick', title: markup, url: markup, state: 'ready', data: { value: markup, detail: markup } }
    const json = { calls: 2, saved: 0, cards: [card, { ...card, id: 'b', state: 'failed', message: markup }] }
    const replies = [{ status: 503 }, { json }]
    await page.route(/\/demo\/cards/, (route) => route.fulfill(replies.shift()))
    await page.goto(url)
    await page.getByText('HTTP 503').waitFor()
    await page.getByRole('button', { name: 'Run again' }).click()
    await page.waitForSelector('[data-run=done]')
    assert.equal(await page.locator('.card').getByText(markup).count(), 5)
    assert.equal(await page.locator('i').count(), 0)
  })
})
