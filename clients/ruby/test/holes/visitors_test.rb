# frozen_string_literal: true

require_relative "app"

class VisitorsTest < HoleTest
  test "two tabs that are opened at once on a first visit both fill" do
    first = visit(HOLE)
    first_cookies = cookies.to_hash
    reset!
    second = visit(HOLE)
    first_cookies.merge(cookies.to_hash).each { |name, value| cookies[name] = value }

    assert_equal %w[pending pending], poll_sidefetch(first + second).pluck("state")
  end

  test "a browser gets one cookie, which scripts cannot read, and a signed-in one gets none" do
    visit(HOLE + HOLE)

    assert_match(/^sidefetch_\h{8}=\h{32};.*httponly/i, Array(response.headers["Set-Cookie"]).join("\n"))
    visit(HOLE)

    assert_equal 1, cookies.to_hash.keys.grep(/sidefetch/).size
    reset!
    get "/login?user=ann"
    visit(HOLE)

    assert_empty cookies.to_hash.keys.grep(/sidefetch/)
  end

  test "a sign-in from another tab lets an anonymous visitor's hole fill" do
    visit("")
    html = visit(HOLE)
    get "/login?user=ann&reset=1"

    assert_equal "pending", poll_sidefetch(html).first["state"]
  end

  test "a hole ends with a session that held something" do
    visit("")
    html = visit(HOLE)
    get "/login?reset=1"

    assert_equal [{ "state" => "refused" }], poll_sidefetch(html)
  end

  test "a sign-in in another browser opens nothing" do
    html = visit(HOLE)
    reset!
    visit(HOLE)
    get "/login?user=ann&reset=1"

    assert_equal [{ "state" => "refused" }], poll_sidefetch(html)
  end

  test "a hole inside another belongs to the user who has signed in meanwhile" do
    partials(outer: HOLE.sub('/a"', '/inner"'))
    html = visit(HOLE.sub("t/answer", "t/outer"))
    stub_sidefetch URL
    get "/login?user=ann&reset=1"
    inner = poll_sidefetch(html).first["html"]

    assert_equal "pending", poll_sidefetch(inner).first["state"]
    get "/login?reset=1"

    assert_equal [{ "state" => "refused" }], poll_sidefetch(inner)
  end

  test "a poll skips a filter that the parent's except: kept from its page" do
    cookies[:terms] = "no"

    assert_equal "pending", poll_sidefetch(visit(HOLE)).first["state"]
  end

  test "a poll asks again a filter's condition about the visitor" do
    html = visit(HOLE)
    cookies[:staff] = "no"

    assert_match "403", assert_raises(Sidefetch::Error) { poll_sidefetch(html) }.message
  end

  test "a hole that is rendered outside a request fills for whoever is sent it, until it expires" do
    partials(outer: HOLE.sub('/a"', '/inner"'))
    html = SiteController.render(inline: HOLE.sub("t/answer", "t/outer"))
    stub_sidefetch URL
    inner = poll_sidefetch(html).first["html"]
    stub_sidefetch(/inner/, body: "here")

    assert_equal "<b>here</b>", poll_sidefetch(inner).first["html"]
    later(3601) { assert_equal [{ "state" => "refused" }], poll_sidefetch(html) }
  end

  test "a broadcast from inside an action is not tied to the user who caused it" do
    get "/login?user=ann"
    html = visit("<%= SiteController.render(inline: params[:hole]) %>", hole: HOLE)
    reset!

    assert_equal "pending", poll_sidefetch(html).first["state"]
  end

  test "a view with no controller can hold a hole" do
    html = ActionView::Base.with_empty_template_cache.empty.render(inline: HOLE)

    assert_equal "pending", poll_sidefetch(html).first["state"]
  end
end
