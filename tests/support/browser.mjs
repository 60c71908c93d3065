// Headless Chromium for tests, driven by playwright-core.
import { accessSync, constants } from 'node:fs'
import { delimiter, join } from 'node:path'
import { chromium } from 'playwright-core'

const NAMES = ['chromium', 'chromium-browser', 'google-chrome']

// Chromium calls its maker's servers at every start unless told not to.
const FLAGS = [
  '--disable-gpu',
  '--disable-quic',
  '--no-first-run',
  '--no-proxy-server',
  '--disable-background-networking',
  '--disable-component-update',
  '--disable-sync',
  '--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost',
]

function isExecutable(path) {
  try {
    accessSync(path, constants.X_OK)
    return true
  } catch {
    return false
  }
}

function findChromium() {
  const directories = (process.env.PATH ?? '').split(delimiter)
  const found = NAMES.flatMap((name) => directories.map((directory) => join(directory, name))).find(isExecutable)
  if (!found) throw new Error(`None of ${NAMES.join(', ')} is on PATH. Install one, or set CHROMIUM to its path.`)
  return found
}

/** Starts a Playwright `Browser` that can reach only loopback. The caller closes it. */
export function launchBrowser() {
  return chromium.launch({ executablePath: process.env.CHROMIUM ?? findChromium(), headless: true, args: FLAGS })
}

/**
 * Opens a page in a context of its own, which closes when the test `t` ends.
 * `page.problems` collects uncaught errors and Content Security Policy violations.
 */
export async function openPage(t, browser, contextOptions = {}) {
  const context = await browser.newContext(contextOptions)
  t.after(() => context.close())
  const page = await context.newPage()
  page.setDefaultTimeout(20_000)
  page.problems = []
  page.on('pageerror', (error) => page.problems.push(error.message))
  page.on('console', (message) => {
    if (message.text().includes('Content Security Policy')) page.problems.push(message.text())
  })
  return page
}

/** Makes every WebSocket of `page` close before it opens, as behind a proxy that forbids them. */
export function blockWebSockets(page) {
  return page.routeWebSocket(/./, (socket) => socket.close({ code: 1011 }))
}

/** Makes every long poll of `page` fail. */
export function blockLongPolls(page) {
  return page.route(/\/poll\/[^/]+\/[^/]+$/, (route) => route.abort())
}
