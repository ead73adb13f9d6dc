-- Prints the hot assignments that Neovim shows, before and after the target changes phase.
local pid = tonumber(vim.env.TARGET)

local function hot_assignments()
  local lines = {}
  for _, shown in ipairs(vim.lsp.inlay_hint.get({ bufnr = 0 })) do
    local line = shown.inlay_hint.position.line
    local is_ours = vim.lsp.get_client_by_id(shown.client_id).name == "profd"
    local share = is_ours and tonumber(shown.inlay_hint.label:match("^[%d.]+")) or 0
    if share > 60 and vim.fn.getline(line + 1):find("sink = ") then
      table.insert(lines, line)
    end
  end
  return lines
end

local function wait_for_other_than(previous)
  vim.wait(30000, function()
    local lines = hot_assignments()
    return #lines > 0 and not vim.deep_equal(lines, previous)
  end, 100)
  return hot_assignments()
end

vim.lsp.start({ name = "clangd", cmd = { "clangd" } })
vim.wait(30000, function() return #vim.lsp.get_clients({ bufnr = 0 }) == 2 end)
vim.cmd("Profd attach " .. pid)
local before = wait_for_other_than({})
vim.uv.kill(pid, "sigusr1")
local after = wait_for_other_than(before)
io.stdout:write(vim.json.encode({ before, after, #vim.lsp.get_clients({ bufnr = 0 }) }))
vim.cmd("qall!")
