# frozen_string_literal: true

require_relative "app"

class AccessTest < HoleTest
  test "a token hides its request and its locals" do
    token = tokens(visit(HOLE.sub(" do", ', headers: { a: "canary" }, locals: { b: "canary" } do'))).first

    refute_match(/canary|example/, token.tr("-_.", "+/=").unpack1("m"))
  end

  test "a tampered token is refused, and the others in its poll are served" do
    token = tokens(visit(HOLE)).first
    stub_sidefetch URL
    tampered = [0, 20, token.size / 2].map { |at| token.dup.tap { _1[at] = _1[at] == "A" ? "B" : "A" } }
    tampered += [token[0, 24], "", 5, { a: 1 }, Sidefetch::Wait.new.ticket]

    assert_equal (["refused"] * 8) + ["done"], poll([*tampered, token]).pluck("state")
    poll(tampered)

    assert_response :forbidden
  end

  test "an anonymous visitor is served, and not sent to the login page" do
    html = visit(HOLE)
    stub_sidefetch URL

    assert_equal "done", poll_sidefetch(html).first["state"]
  end

  test "an anonymous visitor's token is refused for one with no session and for one with another" do
    html = visit(HOLE)
    reset!

    assert_equal [{ "state" => "refused" }], poll_sidefetch(html)
    visit(HOLE)

    assert_equal [{ "state" => "refused" }], poll_sidefetch(html)
  end

  test "a user's token is refused for the next user of the same session" do
    get "/login?user=ann"
    html = visit(HOLE)
    get "/login?user=bob"

    assert_equal [{ "state" => "refused" }], poll_sidefetch(html)
  end

  test "the app can say who its current user is" do
    with_config(current_user: ->(controller) { controller.request.cookies["account"] }) do
      cookies[:account] = "acme"
      html = visit(HOLE)

      assert_equal "pending", poll_sidefetch(html).first["state"]
      cookies[:account] = "rival"

      assert_equal [{ "state" => "refused" }], poll_sidefetch(html)
    end
  end

  test "a poll runs the filters that its page ran, even beside a hole from an open page" do
    open = tokens(visit(HOLE))
    get "/login?user=ann"
    members = tokens(visit(HOLE, "/members"))

    assert_equal ["pending"], poll(members).pluck("state")
    get "/login"
    post "/sidefetch", params: { tokens: open + members }, as: :json

    assert_redirected_to "/login"
  end

  test "a token expires, and polling does not prolong it" do
    waiting = tokens(visit(HOLE))
    later(3000) { waiting = poll(waiting).pluck("token") }

    later(3601) { assert_equal ["refused"], poll(waiting).pluck("state") }
  end

  test "the authorize hook sees each fragment and may refuse it" do
    html = visit([1, 2].map { |id| HOLE.sub(" do", ", locals: { product: Product.new(#{id}) } do") }.join)
    hook = ->(controller, fragment) { controller.request.post? && fragment.locals[:product].id == 2 }

    with_config(authorize: hook) { assert_equal %w[refused pending], poll_sidefetch(html).pluck("state") }
  end

  test "an authorize hook that raises refuses the hole, and no failure view shows its locals" do
    partials(sorry: "<%= note %>")
    html = visit(HOLE.sub(" do", ', failure: "t/sorry", locals: { note: "canary" } do'))

    with_config(authorize: ->(*) { raise "denied" }) { assert_equal [{ "state" => "refused" }], poll_sidefetch(html) }
  end

  test "a poll never sets a cookie" do
    partials(answer: "<% session[:cart] = controller.send(:cookies)[:cart] = 'old' %>")
    html = visit(HOLE)
    stub_sidefetch URL

    assert_equal "", poll_sidefetch(html).first["html"]
    assert_nil response.headers["Set-Cookie"]
  end

  test "a form that arrives by poll has a CSRF token that works" do
    partials(answer: "<%= form_authenticity_token %>")
    html = visit(HOLE)
    stub_sidefetch URL
    token = poll_sidefetch(html).first["html"]

    assert_equal "true", visit("<%= controller.send(:valid_authenticity_token?, session, params[:token]) %>", token:)
  end

  test "a public hole works for a later visitor, who has no cookie, on that visitor's channel" do
    get "/login?user=ann"
    waiting = tokens(visit("<% cache 'widget' do %>#{PUBLIC_HOLE}<% end %>", "/members"))
    reset!
    channel = Sidefetch::Channel.generate
    later(1.year.to_i) do
      assert_equal ["pending"], poll(waiting, channel:).pluck("state")
      assert_equal [channel, Sidefetch::Clock.unix_ms], sidefetch_requests.last.values_at("channel", "asked_at")
      stub_sidefetch URL, body: "here"

      assert_equal "<b>here</b>", poll(waiting).first["html"]
    end
  end

  test "a poll cannot aim hints at a channel that the app named" do
    poll(tokens(visit(PUBLIC_HOLE)), channel: "private-admin")

    assert_match(/\Acache-sidefetch-/, sidefetch_requests.last["channel"])
  end

  test "a cache never freezes a public hole's answer" do
    stub_sidefetch URL, body: "here"

    assert_equal "<b>here</b>", visit(PUBLIC_HOLE)
    assert_equal 1, tokens(visit("<% cache 'widget' do %>#{PUBLIC_HOLE}<% end %>")).size
    assert_equal 1, tokens(visit(PUBLIC_HOLE, cdn: true)).size
  end

  test "a private hole in a shared cache raises in development, stored answer or not" do
    stub_sidefetch URL
    partials(outer: HOLE, item: HOLE, list: "<%= render partial: 't/item', collection: [1], cached: true %>")
    [["<% cache 'widget' do %>#{HOLE}<% end %>", {}], [HOLE, { cdn: true }], ["<%= sidefetch partial: 't/list' %>", {}],
     ["<%= sidefetch partial: 't/outer', public: true %>", {}]].each do |page, params|
      error = assert_raises(ActionView::Template::Error) { visit(page, **params) }

      assert_kind_of Sidefetch::PrivateHoleError, error.cause
    end
  end

  test "in production a private hole in a shared cache gives its answer to no other visitor" do
    stub_sidefetch URL, body: "personal"
    ["<% cache 'widget' do %>#{HOLE}<% end %>", HOLE].zip([{}, { cdn: true }]) do |page, params|
      html = with_config(raise_errors: false) { visit(page, **params) }

      refute_includes html, "personal"
      assert_equal "<b>personal</b>", poll_sidefetch(html).first["html"]
      reset!

      assert_equal [{ "state" => "refused" }], poll_sidefetch(html)
    end
  end

  test "a collection that a controller caches gives one user's answer to no other" do
    partials(item: HOLE, answer: "<%= result.text %> for <%= current_user %>")
    stub_sidefetch URL, body: "personal"
    get "/login?user=ann"
    with_config(raise_errors: false) { get "/list" }
    get "/login?user=bob"
    get "/list"

    refute_includes response.body, "personal"
    assert_equal [{ "state" => "refused" }], poll_sidefetch
  end

  test "a hole in a shared cache polls at once, since no hint comes for an answer that is stored" do
    stub_sidefetch URL
    [["<% cache 'widget' do %>#{HOLE}<% end %>", {}], [HOLE, { cdn: true }]].each do |page, params|
      assert_includes with_config(raise_errors: false) { visit(page, **params) }, "data-sidefetch-poll-now"
    end
  end

  test "a malformed poll is a 400" do
    [{}, { tokens: "a" }, { tokens: [] }, { tokens: ["a"] * 101 }].each do |params|
      post "/sidefetch", params:, as: :json

      assert_response :bad_request
    end
  end
end
